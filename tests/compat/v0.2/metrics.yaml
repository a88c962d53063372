# Frozen: see README.md. Type, name and labels.
- gauge fabricfit_namespace_gpus namespace resource
