---
# First: once signed modules have loaded, no later run comes here.
- name: DKMS signs its builds with the operator's key
  gpuslice.cluster.host_files:
    files:
      - path: /etc/dkms/framework.conf.d/gpuslice.conf
        content: "{{ lookup('ansible.builtin.file', 'dkms-signing.conf', rstrip=false) }}"
  when: _nvidia_driver_plan.sign

- name: The signing key is trusted and on the host, and the driver's modules carry its signature
  gpuslice.cluster.driver_signing:
    key: "{{ nvidia_driver_signing_key }}"
    certificate: "{{ nvidia_driver_signing_certificate }}"
  when: _nvidia_driver_plan.sign
