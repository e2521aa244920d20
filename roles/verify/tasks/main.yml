---
- name: Each check has a result, whatever became of the others
  ignore_errors: true  # noqa: ignore-errors (each result becomes rows, and the last task fails the host)
  ignore_unreachable: true
  ansible.builtin.import_tasks: measure.yml

- name: The results are rows
  ansible.builtin.set_fact:
    verify_rows: "{{ _verify_cards | combine(_verify_shares if _verify_gives_shares else _verify_whole) | gpuslice.cluster.verification_rows }}"
    _verify_host: "{{ _verify_facts | gpuslice.cluster.verification_host(_verify_visibility | default({})) }}"
  vars:
    _verify_cards:
      gpu_facts: "{{ _verify_facts }}"
      gpu_nvlink: "{{ _verify_nvlink }}"
    _verify_whole:
      shares: "{{ 'shares' | gpuslice.cluster.verification_left_to_nvidia }}"
    _verify_shares:
      gpu_visibility: "{{ _verify_visibility }}"
      pod: "{{ _verify_no_cluster if _verify_wants_pod and gpuslice_kubeconfig is not defined else {'rows': []} }}"
      gpu_memory_cap: "{{ _verify_memory }}"
      gpu_compute_cap: "{{ _verify_compute }}"

- name: The table of all hosts is shown, and the report is written
  gpuslice.cluster.verify_report:
    hosts: "{{ _verify_hosts | default(ansible_play_hosts_all) }}"
    folder: "{{ verify_report_folder | default('', true) }}"
  run_once: true  # noqa: run-once[task]

- name: No check has failed
  ansible.builtin.fail:
    msg: "{{ verify_rows | gpuslice.cluster.verification_failures }}"
  vars:
    _gpuslice_show: above
  when: verify_rows | gpuslice.cluster.verification_failures | length > 0
