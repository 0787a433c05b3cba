# Packs the trees that ./make has gathered under %%{stage}. Nothing is compiled here.

# The files are stripped already, and RPM 4.14 of RHEL 8 must be able to unpack them.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _libdir /usr/lib64
# Nobody else may come to depend on the bundled libraries, or on a driver module.
%global __provides_exclude_from ^%{_libdir}/ulnet/
%global __requires_exclude ^(lib(fuse3|isal|uring)\\.so|/usr/bin/pkg-config)

Name:           ulnet
Version:        %{ulnet_version}
Release:        1
Summary:        LNet, the network layer of Lustre, in user space
License:        MIT AND Apache-2.0 AND BSD-3-Clause AND BSL-1.0 AND Zlib
Group:          Applications/System
Packager:       The ulnet project
Requires:       %{name}-libs%{?_isa} = %{version}
Recommends:     %{name}-doc
Suggests:       %{name}-rdma
Suggests:       fuse3

%description
The programs of ulnet: a service that runs a node or a router, a tool that
controls it, a test of the network, and a client for Lustre.

%package libs
Summary:        LNet in user space: the shared library
License:        MIT AND Apache-2.0 AND BSD-3-Clause AND BSL-1.0 AND LGPL-2.1-only

%description libs
The shared library of ulnet, with the drivers for TCP and shared memory.

%package devel
Summary:        LNet in user space: headers
License:        MIT
Group:          Development/Libraries
Requires:       %{name}-libs%{?_isa} = %{version}
Recommends:     %{name}-doc

%description devel
The C headers of ulnet, and the files by which builds find it.

%package doc
Summary:        LNet in user space: the manual
License:        MIT
BuildArch:      noarch

%description doc
The manual of ulnet, with its examples.

%package rdma
Summary:        LNet in user space: the RDMA driver
License:        MIT AND BSL-1.0
Requires:       %{name}-libs%{?_isa} = %{version}

%description rdma
The RDMA driver of ulnet. It uses the RDMA libraries of the host.

%package lustre-names
Summary:        The programs of ulnet under the names of Lustre's tools
License:        MIT
BuildArch:      noarch
Requires:       %{name} = %{version}
Conflicts:      lustre
Conflicts:      lustre-client

%description lustre-names
Links that let the scripts of a site run on a host without Lustre.

%prep

%build

%install
cp -a %{stage}/*/usr %{buildroot}
find %{buildroot}%{_mandir} -type f -exec gzip -9n {} +

%check

# The service is neither enabled nor restarted: it needs a configuration, and a router carries traffic.
%post
if command -v systemd-sysusers >/dev/null; then systemd-sysusers ulnet.conf; fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload || :; fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then systemctl disable --now lnetd.service || :; fi

%post libs -p /sbin/ldconfig

%postun libs -p /sbin/ldconfig

%files
%{_bindir}/*
/usr/libexec/ulnet
/usr/lib/systemd/system/lnetd.service
/usr/lib/sysusers.d/ulnet.conf
%{_datadir}/bash-completion/completions/ulnetctl
%{_mandir}/man*/*

%files libs
%{_libdir}/libulnet.so.0
%attr(755, -, -) %{_libdir}/libulnet.so.0.*
%{_libdir}/ulnet
%exclude %{_libdir}/ulnet/o2ib.so
%license %{_datadir}/licenses/ulnet

%files devel
%{_includedir}/ulnet
%{_libdir}/libulnet.so
%{_libdir}/cmake/ulnet
%{_libdir}/pkgconfig/ulnet.pc

%files doc
%doc %{_datadir}/doc/ulnet

%files rdma
%attr(755, -, -) %{_libdir}/ulnet/o2ib.so

%files lustre-names
%{_sbindir}/*

%changelog
* Thu Dec 31 2026 The ulnet project - 0.2.0-1
- The first portable packages.
