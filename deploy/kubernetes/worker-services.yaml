# NGINX looks a name up once, when it starts. A Service for each pod gives each worker an address that outlasts the pod.
# Not-ready pods stay addressable: a broker outage makes every worker unready, and must not empty the pool.
apiVersion: v1
kind: Service
metadata:
  name: warren-worker-0
spec:
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: warren-worker-0 }
  ports: [{ name: clients, port: 3000, targetPort: clients }]
---
apiVersion: v1
kind: Service
metadata:
  name: warren-worker-1
spec:
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: warren-worker-1 }
  ports: [{ name: clients, port: 3000, targetPort: clients }]
---
apiVersion: v1
kind: Service
metadata:
  name: warren-worker-2
spec:
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: warren-worker-2 }
  ports: [{ name: clients, port: 3000, targetPort: clients }]
---
apiVersion: v1
kind: Service
metadata:
  name: warren-worker-3
spec:
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: warren-worker-3 }
  ports: [{ name: clients, port: 3000, targetPort: clients }]
---
# The StatefulSet's own Service, through which Prometheus can find every worker.
apiVersion: v1
kind: Service
metadata:
  name: warren-worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: warren, app.kubernetes.io/component: worker }
  ports: [{ name: admin, port: 4000, targetPort: admin }]
