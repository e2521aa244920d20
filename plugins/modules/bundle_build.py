"""Documentation for the action plugin of the same name."""

DOCUMENTATION = """
module: bundle_build
short_description: Build a bundle for a site without a network
description:
  - Internal to this collection.
  - Resolves packages with apt and dnf in private roots, copies images with skopeo, and writes one archive.
  - Runs on the controller, needs no root and changes nothing but the archive, its manifest and the cache.
  - Reads mirrors, images and the choice of a driver from the variables that site.yml uses.
author: The gpuslice maintainers (!UNKNOWN)
attributes:
  check_mode:
    description: Resolves the packages and says what it would download. Indexes and keys go to the cache.
    support: full
options:
  path:
    description: The archive to write.
    type: path
    required: true
  surveys:
    description: Files that playbooks/survey.yml wrote, or that list targets.
    type: list
    elements: path
  targets:
    description: More targets.
    type: raw
  kubernetes_version:
    description: The API server's version, or a list of them.
    type: raw
  controller:
    description: The C(python), C(architecture) and C(glibc) of the offline controller.
    type: raw
  manifest:
    description: An earlier bundle or its manifest, in place of the four options above.
    type: path
  mirrors: {description: As the variable C(bundle_mirrors)., type: dict}
  repositories: {description: As the variable C(bundle_repositories)., type: list, elements: dict}
  packages: {description: As the variable C(bundle_packages)., type: list, elements: str}
  cache:
    description: Where downloads are kept.
    type: path
"""

EXAMPLES = "\n# See roles/bundle/tasks/main.yml.\n"

RETURN = """
id:
  description: The SHA-256 of the manifest, and so of all in the bundle.
  type: str
  returned: unless in check mode
path:
  description: The archive's absolute path.
  type: str
  returned: success
summary:
  description: What it holds, in lines for the operator.
  type: list
  elements: str
  returned: success
"""
