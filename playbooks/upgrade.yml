---
- name: The plan is shown
  hosts: gpu
  gather_facts: false
  become: true
  any_errors_fatal: true
  tags: [always]
  tasks:
    - name: The inventory is examined
      ansible.builtin.import_role:
        name: gpuslice.cluster.preflight
        tasks_from: variables

    - name: The inventory is usable
      ansible.builtin.fail:
        msg: "{{ _preflight_inventory.problems }}"
      when: _preflight_inventory.problems | length > 0

    # Taken even if there is one, which can only come from a fact cache.
    - name: The host's state is known
      gpuslice.cluster.host_state:

    # Two rollouts with different limits share no GPU host, and would together drain more than one batch.
    - name: No other run is at work on the site
      gpuslice.cluster.run_lock:
      delegate_to: "{{ groups | gpuslice.cluster.registry_host }}"
      run_once: true  # noqa: run-once[task]
      when: not ansible_check_mode

    - name: The plan is made
      ansible.builtin.import_role:
        name: gpuslice.cluster.upgrade

    - name: An interrupted host has the bundle's packages
      ansible.builtin.include_role:
        name: gpuslice.cluster.airgap
      when: hostvars.localhost._upgrade_plan.interrupted | length > 0 and not ansible_check_mode

- name: The hosts at which a rollout was interrupted end their turns
  hosts: "{{ (hostvars | default({}) | gpuslice.cluster.upgrade_batches('interrupted')).hosts }}"
  serial: "{{ (hostvars | default({}) | gpuslice.cluster.upgrade_batches('interrupted')).serial }}"
  gather_facts: false
  become: true
  tags: [always]
  tasks: &turn
    - name: The host has had its turn
      ansible.builtin.include_role:
        name: gpuslice.cluster.upgrade
        tasks_from: turn
      when: not ansible_check_mode

- name: Our parts are current
  ansible.builtin.import_playbook: site.yml
  vars:
    _nvidia_driver_undrained: true
  when: not ansible_check_mode
  tags: [parts]

# A fault that is there already would fail the new driver and the rollback, and leave the node cordoned.
- name: The hosts pass verification on their present drivers
  hosts: "{{ (hostvars | default({}) | gpuslice.cluster.upgrade_batches('unverified')).hosts }}"
  gather_facts: false
  become: true
  tags: [driver]
  tasks:
    - name: The host passes verification before any cordon
      ansible.builtin.include_role:
        name: gpuslice.cluster.verify
      vars:
        # It would replace the fleet's report with one of some hosts.
        verify_report_folder: ""
      when: not ansible_check_mode
      tags: [verify]

- name: The hosts are fit for a rollout
  hosts: "{{ groups | gpuslice.cluster.site_hosts }}"
  gather_facts: false
  become: true
  tasks:
    - name: No release is left that nothing uses
      gpuslice.cluster.upgrade_host:
        state: pruned
      when: "'gpu' in group_names and not ansible_check_mode"
      tags: [parts]

    - name: No driver changes after a host has failed
      ansible.builtin.import_role:
        name: gpuslice.cluster.upgrade
        tasks_from: whole
      when: hostvars.localhost._upgrade_plan.batches | default([]) | length > 0
      tags: [driver]

- name: The driver rolls through the hosts
  hosts: "{{ (hostvars | default({}) | gpuslice.cluster.upgrade_batches('batches')).hosts }}"
  serial: "{{ (hostvars | default({}) | gpuslice.cluster.upgrade_batches('batches')).serial }}"
  gather_facts: false
  become: true
  tags: [driver]
  tasks: *turn
