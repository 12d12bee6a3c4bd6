# The .deb and the .rpm. packaging/build sets the variables, and has `framewarden service files`
# write the tree.
name: framewarden
version: ${VERSION}
release: ${PACKAGE_RELEASE}
arch: ${ARCH}
section: admin
priority: optional
license: Apache-2.0
maintainer: ${PACKAGE_MAINTAINER}
description: |
  Host agent for render and batch farms
  Runs each frame in a cgroup, watches its memory and the host's, kills whole
  process trees, and records why. It takes the place of OpenCue's RQD, and can
  be restarted and upgraded while frames run.

contents:
  - src: "${TREE}/etc"
    dst: /etc
    type: config|noreplace|tree
    expand: true
  - src: "${TREE}/usr/bin/framewarden"
    dst: /usr/bin/framewarden
    expand: true
  - src: "${TREE}/usr/lib/systemd/system/"
    dst: /usr/lib/systemd/system/
    expand: true
  - src: "${TREE}/usr/share/bash-completion"
    dst: /usr/share/bash-completion
    type: tree
    expand: true
  - src: "${TREE}/usr/share/fish"
    dst: /usr/share/fish
    type: tree
    expand: true
  - src: "${TREE}/usr/share/man/man1/"
    dst: /usr/share/man/man1/
    expand: true

  # Debian's zsh looks in another folder, and only an .rpm marks documents and licences.
  - src: "${TREE}/usr/share/zsh/site-functions/"
    dst: /usr/share/zsh/vendor-completions/
    packager: deb
    expand: true
  - src: "CHANGELOG.md"
    dst: /usr/share/doc/framewarden/CHANGELOG.md
    packager: deb
  - src: "LICENSE"
    dst: /usr/share/doc/framewarden/copyright
    packager: deb

  - src: "${TREE}/usr/share/zsh"
    dst: /usr/share/zsh
    type: tree
    packager: rpm
    expand: true
  - dst: /usr/share/doc/framewarden
    type: dir
    packager: rpm
  - src: "CHANGELOG.md"
    dst: /usr/share/doc/framewarden/CHANGELOG.md
    type: doc
  - dst: /usr/share/licenses/framewarden
    type: dir
    packager: rpm
  - src: "LICENSE"
    dst: /usr/share/licenses/framewarden/LICENSE
    type: license

overrides:
  deb:
    depends:
      - libc6 (>= ${GLIBC})
      - init-system-helpers (>= 1.52)
    scripts:
      postinstall: packaging/deb/postinst
      preremove: packaging/deb/prerm
      postremove: packaging/deb/postrm
  rpm:
    depends:
      - libc.so.6(GLIBC_${GLIBC})(64bit)
      - systemd
    scripts:
      postinstall: packaging/rpm/post
      preremove: packaging/rpm/preun
      postremove: packaging/rpm/postun

deb:
  compression: xz

rpm:
  compression: xz
  # Otherwise the name of the machine that built it.
  buildhost: localhost
  requires:
    post: [/bin/sh, systemd]
