# To name your image and your cluster's version, list this folder as a resource of your own
# kustomization and give that an `images` section. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - fabricfit.yaml
