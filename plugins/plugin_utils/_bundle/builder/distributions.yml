---
# Where each distribution's own packages are. Layers apply as in _host/facts.py, and bundle_mirrors goes over them.
# ${major}, ${release} (with the kernel's minor release), ${arch} and ${codename} are filled in.
# `mirror` is the name by which bundle_mirrors replaces the start of a URL and the keys.
# A mirror with a `label` is the one of that label among the builder's own apt sources.
- when: {}
  facts: {codename: "", mirrors: {}, repositories: []}

- {when: {id: [debian], major: ["11"]}, facts: {codename: bullseye}}
- {when: {id: [debian], major: ["12"]}, facts: {codename: bookworm}}
- {when: {id: [debian], major: ["13"]}, facts: {codename: trixie}}
- {when: {id: [ubuntu], version: ["18.04"]}, facts: {codename: bionic}}
- {when: {id: [ubuntu], version: ["20.04"]}, facts: {codename: focal}}
- {when: {id: [ubuntu], version: ["22.04"]}, facts: {codename: jammy}}
- {when: {id: [ubuntu], version: ["24.04"]}, facts: {codename: noble}}
- {when: {id: [ubuntu], version: ["26.04"]}, facts: {codename: resolute}}

- when: {id: [debian]}
  facts:
    mirrors:
      debian:
        label: Debian
        key_urls: [/usr/share/keyrings/debian-archive-keyring.gpg]
      debian-security:
        label: Debian-Security
        key_urls: [/usr/share/keyrings/debian-archive-keyring.gpg]
    repositories:
      - {name: debian, mirror: debian, suite: "${codename}"}
      - {name: updates, mirror: debian, suite: "${codename}-updates", optional: true}
      - {name: security, mirror: debian-security, suite: "${codename}-security"}

- when: {id: [ubuntu]}
  facts:
    mirrors:
      ubuntu:
        url: http://archive.ubuntu.com/ubuntu
        key_urls: [/usr/share/keyrings/ubuntu-archive-keyring.gpg]
    repositories:
      - {name: ubuntu, mirror: ubuntu, suite: "${codename}"}
      - {name: updates, mirror: ubuntu, suite: "${codename}-updates", optional: true}
      - {name: security, mirror: ubuntu, suite: "${codename}-security", optional: true}

- when: {id: [ubuntu], architecture: [aarch64, ppc64le]}
  facts:
    mirrors:
      ubuntu:
        url: http://ports.ubuntu.com/ubuntu-ports
        key_urls: [/usr/share/keyrings/ubuntu-archive-keyring.gpg]

# The headers of a kernel from an earlier minor release are only in the vault.
- when: {id: [rocky]}
  facts:
    mirrors:
      rocky:
        url: https://dl.rockylinux.org/pub/rocky
        key_urls: ["https://dl.rockylinux.org/pub/rocky/RPM-GPG-KEY-Rocky-${major}"]
      rocky-vault:
        url: https://dl.rockylinux.org/vault/rocky
        key_urls: ["https://dl.rockylinux.org/pub/rocky/RPM-GPG-KEY-Rocky-${major}"]
    repositories:
      - {name: baseos, mirror: rocky, path: "${major}/BaseOS/${arch}/os"}
      - {name: appstream, mirror: rocky, path: "${major}/AppStream/${arch}/os"}
      - {name: extras, mirror: rocky, path: "${major}/extras/${arch}/os", optional: true}
      - {name: old-baseos, mirror: rocky-vault, path: "${release}/BaseOS/${arch}/os", optional: true}
      - {name: old-appstream, mirror: rocky-vault, path: "${release}/AppStream/${arch}/os", optional: true}

- when: {id: [almalinux]}
  facts:
    mirrors:
      almalinux:
        url: https://repo.almalinux.org/almalinux
        key_urls: ["https://repo.almalinux.org/almalinux/RPM-GPG-KEY-AlmaLinux-${major}"]
      almalinux-vault:
        url: https://vault.almalinux.org
        key_urls: ["https://repo.almalinux.org/almalinux/RPM-GPG-KEY-AlmaLinux-${major}"]
    repositories:
      - {name: baseos, mirror: almalinux, path: "${major}/BaseOS/${arch}/os"}
      - {name: appstream, mirror: almalinux, path: "${major}/AppStream/${arch}/os"}
      - {name: extras, mirror: almalinux, path: "${major}/extras/${arch}/os", optional: true}
      - {name: old-baseos, mirror: almalinux-vault, path: "${release}/BaseOS/${arch}/os", optional: true}
      - {name: old-appstream, mirror: almalinux-vault, path: "${release}/AppStream/${arch}/os", optional: true}

- when: {id: [centos], major: ["9", "10"]}
  facts:
    mirrors:
      centos:
        url: https://mirror.stream.centos.org
        key_urls: [https://www.centos.org/keys/RPM-GPG-KEY-CentOS-Official-SHA256]
    repositories:
      - {name: baseos, mirror: centos, path: "${major}-stream/BaseOS/${arch}/os"}
      - {name: appstream, mirror: centos, path: "${major}-stream/AppStream/${arch}/os"}

- when: {id: [centos], major: ["7"], architecture: [x86_64]}
  facts:
    mirrors:
      centos:
        url: https://vault.centos.org
        key_urls:
          - https://www.centos.org/keys/RPM-GPG-KEY-CentOS-7
          - https://www.centos.org/keys/RPM-GPG-KEY-CentOS-SIG-SCLo
    repositories:
      - {name: base, mirror: centos, path: "7.9.2009/os/${arch}"}
      - {name: updates, mirror: centos, path: "7.9.2009/updates/${arch}"}
      - {name: extras, mirror: centos, path: "7.9.2009/extras/${arch}"}
      - {name: collections, mirror: centos, path: "7.9.2009/sclo/${arch}/rh", optional: true}
