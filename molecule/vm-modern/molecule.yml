---
# Emulated hosts with Debian 13, cgroup v2 and the systemd driver: the node gpu1 has AppArmor, and gpu2 SELinux.
scenario:
  name: vm-modern
  test_sequence: [destroy, create, converge, idempotence, verify, destroy]
verifier:
  additional_files_or_dirs: [../../shared/tests/test_own_kernel.py]
