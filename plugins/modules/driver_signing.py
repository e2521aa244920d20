"""The driver's kernel modules carry the operator's signature."""

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_signing
short_description: Sign NVIDIA's kernel modules for Secure Boot
description:
  - Internal to this collection.
  - Keeps the key in C(/etc/gpuslice/signing), where only root reads it.
  - Signs the running kernel's NVIDIA modules that do not carry its signature yet.
  - Fails if Secure Boot is on and the firmware does not trust the certificate.
  - The task needs no C(no_log). The key is in none of its arguments or results, so a failure shows its cause.
author: The gpuslice maintainers (!UNKNOWN)
options:
  key:
    description: The private key's file on the controller, as PEM or DER, without a passphrase. It may be in a vault.
    type: str
    required: true
  certificate:
    description: The certificate's file on the controller, as PEM or DER.
    type: str
    required: true
"""

EXAMPLES = "\n# See roles/nvidia_driver/tasks/sign.yml.\n"

RETURN = r"""
stored:
  description: The files of the key and the certificate that changed.
  returned: success
  type: list
signed:
  description: The modules that got the signature.
  returned: success
  type: list
"""

import base64
import os

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._driver import signing as module_signing
from ..module_utils._driver import state as state_driver
from ..module_utils._host import leftovers
from ..module_utils._host.machine import Machine


def main() -> None:
    leftovers.remove_own_file()
    # The action plugin has put each file's content in the place of its name.
    module = AnsibleModule(
        argument_spec={
            "key": {"type": "str", "required": True, "no_log": True},
            "certificate": {"type": "str", "required": True},
        },
        supports_check_mode=True,
    )
    machine, certificate = Machine(), base64.b64decode(module.params["certificate"])
    try:
        stored = module_signing.store(machine, module.params["key"].encode(), certificate, module.check_mode)
        if state_driver.has_secure_boot(machine):
            module_signing.check_enrolled(machine, certificate)
        signed = module_signing.sign(machine, os.uname().release, certificate, module.check_mode)
    except (module_signing.SigningError, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=bool(stored or signed), stored=stored, signed=signed)


if __name__ == "__main__":
    main()
