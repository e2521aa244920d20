---
- name: The host's state is known, and it has what the role needs
  gpuslice.cluster.role_needs:
    role: container_toolkit

- name: It is known what the toolkit needs
  ansible.builtin.set_fact:
    _container_toolkit_plan: >-
      {{ gpuslice_host | gpuslice.cluster.toolkit_plan(
           gpuslice_platform, container_toolkit_version | default('', true) | string) }}

- name: The toolkit is complete or can be installed
  ansible.builtin.fail:
    msg: "{{ _container_toolkit_plan.problems }}"
  when: _container_toolkit_plan.problems | length > 0

- name: The toolkit's packages are installed at one version, and held
  gpuslice.cluster.packages:
    install: "{{ _container_toolkit_plan.install }}"
    same_version: true
    may_remove: "{{ _container_toolkit_plan.may_remove }}"
    # The hold may be the operator's, so only a version that they ask for overrides it.
    may_change_held: "{{ container_toolkit_version | default('', true) | string | length > 0 }}"
    # An upgrade can take nvidia-docker2 along, which owns this file.
    keep: [/etc/docker/daemon.json]
    hold: "{{ _container_toolkit_hold }}"
    hint: >-
      Set container_toolkit_version to a version on offer, or package_source_toolkit_url to a mirror that has it.
      In a playbook of your own, run the role package_source first.
  vars:
    _container_toolkit_hold: "{{ _container_toolkit_plan.hold if container_toolkit_hold | bool else [] }}"
  when: _container_toolkit_plan.install | length > 0 or _container_toolkit_hold | length > 0

# The runtime shim then opens the GPUs' devices.
- name: NVIDIA's hook leaves a container's cgroup alone, since it fails there on POWER with cgroup v2
  when: gpuslice_host | gpuslice.cluster.needs_no_cgroups
  block:
    - name: The toolkit's settings are known as its packages have left them
      gpuslice.cluster.host_state:
      when: _container_toolkit_plan.install | length > 0

    - name: The toolkit has the setting no-cgroups
      gpuslice.cluster.host_files:
        files:
          - path: /etc/nvidia-container-runtime/config.toml
            content: "{{ gpuslice_host.toolkit.config | gpuslice.cluster.with_no_cgroups }}"
