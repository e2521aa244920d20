"""The documentation of the action plugin verify_report."""

DOCUMENTATION = """
module: verify_report
short_description: Print the verification table, and write the report as JSON, JUnit and HTML
description:
  - Internal to this collection.
  - Prints C(verify_rows) of several hosts as one table, and never fails for a row. A host that lacks it has failed.
  - Writes the same to C(verify.json), C(verify.xml) and C(verify.html).
  - Runs on the controller, replaces the last report, and never reports a change. In check mode it writes nothing.
author: The gpuslice maintainers (!UNKNOWN)
options:
  hosts:
    description: The hosts, by their names in the inventory.
    type: list
    elements: str
    required: true
  folder:
    description: Made if it is missing, and relative to the working folder. Empty for no report.
    type: path
"""

EXAMPLES = "\n# See roles/verify/tasks/main.yml.\n"

RETURN = """
files:
  description: What was written.
  returned: success
  type: list
  elements: str
"""
