name: documents
description: A posted document is read page by page by an outside service, and a person approves it
runtime:
  name: python
  options:
    virtualenv: ../../.venv
