name: rows
description: Each row of an uploaded file is priced, written to DynamoDB in bulk, and reported on
runtime:
  name: python
  options:
    virtualenv: ../../.venv
