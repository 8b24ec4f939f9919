"""The models topic: members, the manifests that name them, and who may publish."""
