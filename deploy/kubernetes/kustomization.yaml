# kubectl apply -k deploy/kubernetes, after creating the Secret that docs/deployment.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - workers.yaml
  - worker-services.yaml
  - gateway.yaml
  - nginx.yaml

images:
  - name: warren
    newName: registry.example.com/warren
    newTag: 0.1.0

# The ConfigMap's name carries a hash of the file, so a new configuration rolls the NGINX pods.
configMapGenerator:
  - name: warren-nginx
    files: [nginx.conf]
