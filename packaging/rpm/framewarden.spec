# Wraps the finished tree that packaging/build names in the macro "tree".

# Formats that Rocky 8's rpm reads, whatever the building rpm prefers.
%global _rpmformat 4
%global _binary_payload w2.xzdio
%global _binary_filedigest_algorithm 8
# The files go in as they are.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: framewarden
Version: @VERSION@
Release: 1
Summary: Host agent for render and batch farms
License: Apache-2.0
Packager: @MAINTAINER@
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd

%description
Runs each frame in a cgroup, watches its memory and the host's, kills whole
process trees, and records why. It takes the place of OpenCue's RQD, and can
be restarted and upgraded while frames run.

%install
cp -a "%{tree}/." "%{buildroot}"

%post
# Failures are ignored, since systemd is not running while an image is built.
systemctl daemon-reload || :
if [ "$1" -eq 1 ]; then
  systemctl --quiet enable framewarden.service || :
  systemctl start framewarden.service || :
else
  # Only the agent: restarting the frames' unit would kill every frame.
  systemctl try-restart framewarden.service || :
fi

%preun
if [ "$1" -eq 0 ]; then
  systemctl --quiet disable framewarden.service || :
  systemctl stop framewarden.service framewarden-frames.service || :
fi

%postun
if [ "$1" -eq 0 ]; then
  systemctl daemon-reload || :
fi

%files
%defattr(-,root,root,-)
%dir /etc/framewarden
%config(noreplace) /etc/framewarden/framewarden.toml
%dir /etc/needrestart
%dir /etc/needrestart/conf.d
%config(noreplace) /etc/needrestart/conf.d/framewarden.conf
/usr/bin/framewarden
/usr/lib/systemd/system/framewarden.service
/usr/lib/systemd/system/framewarden-frames.service
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh
%dir /usr/share/licenses/framewarden
%license /usr/share/licenses/framewarden/LICENSE
%doc /usr/share/man/man1/*
