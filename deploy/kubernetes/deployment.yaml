# A service under stanch supervise. Put in your own image, which must have stanch installed, and
# your own command. For /report and /heapdump, first make a token:
#   kubectl create secret generic stanch --from-literal=token="$(openssl rand -hex 24)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 2
  selector:
    matchLabels:
      app: agent
  template:
    metadata:
      labels:
        app: agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Allow for the preStop sleep, twice --drain-timeout plus 5 s, and the last report.
      # A server needs the second timeout only if it takes on new work while it drains.
      terminationGracePeriodSeconds: 90
      # With the container's securityContext, these settings meet the "restricted" Pod Security Standard.
      securityContext:
        seccompProfile: { type: RuntimeDefault }
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      containers:
        - name: agent
          image: registry.example.com/agent:1.0
          # Stanch is process 1. It reaps orphans and forwards signals, so no init is needed.
          command: [stanch, supervise]
          args:
            # The other 40% lets the replacement start beside the old copy.
            - --max-memory=60%
            - --always-on
            - --listen=0.0.0.0:8000
            - --metrics=0.0.0.0:9464
            - --drain-timeout=30s
            - --out=/var/lib/stanch
            - --keep=5
            - --max-disk=256MiB
            - --
            - uvicorn
            - app:app
            - --fd={fd}
          env:
            - name: STANCH_METRICS_TOKEN
              valueFrom:
                secretKeyRef: { name: stanch, key: token, optional: true }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: metrics, containerPort: 9464 }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
          # A TCP probe of port 8000 would always pass, since stanch holds it open.
          startupProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            failureThreshold: 65
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            failureThreshold: 3
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until every node has heard that the pod is stopping.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: recordings, mountPath: /var/lib/stanch }
      volumes:
        # Keep this on disk: with `medium: Memory`, recordings would count towards the memory limit.
        # A pod that goes over sizeLimit is evicted. This size allows --max-disk for each of the --keep
        # folders and for 12 more, which belong to running copies or are waiting for a report.
        - name: recordings
          emptyDir: { sizeLimit: 5Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector:
    app: agent
  ports:
    - { name: http, port: 80, targetPort: http }
