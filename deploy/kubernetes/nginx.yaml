# Every replica has the same configuration and so the same placement: what stands in front needs no stickiness.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: warren-nginx
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: warren, app.kubernetes.io/component: nginx }
  template:
    metadata:
      labels: { app.kubernetes.io/name: warren, app.kubernetes.io/component: nginx }
    spec:
      terminationGracePeriodSeconds: 20
      enableServiceLinks: false
      automountServiceAccountToken: false
      # 101 is the image's user `nginx`.
      securityContext: { runAsNonRoot: true, runAsUser: 101, runAsGroup: 101, seccompProfile: { type: RuntimeDefault } }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: warren, app.kubernetes.io/component: nginx }
      containers:
        - name: nginx
          image: nginx:1.30-alpine
          command: [sh, /etc/warren/run-nginx.sh, /etc/warren/nginx.conf]
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /nginx-health, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /nginx-health, port: http }
            timeoutSeconds: 5
          # Keeps serving until the Service has stopped sending it connections.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # The whole folder: a file mounted by subPath is never updated.
            - { name: config, mountPath: /etc/warren, readOnly: true }
            - { name: runtime, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: warren-nginx } }
        - { name: runtime, emptyDir: {} }
---
# Point an Ingress or a load balancer at this.
apiVersion: v1
kind: Service
metadata:
  name: warren-nginx
spec:
  selector: { app.kubernetes.io/name: warren, app.kubernetes.io/component: nginx }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: warren-nginx
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: warren, app.kubernetes.io/component: nginx }
