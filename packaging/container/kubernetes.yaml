# Render hosts as pods. Change the image, the size, the claim, and the labels of your Cuebot's pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: framewarden
spec:
  replicas: 2
  selector:
    matchLabels:
      app: framewarden
  template:
    metadata:
      labels:
        app: framewarden
    spec:
      # Frames run whatever a job says, so they get no key to the cluster.
      automountServiceAccountToken: false
      # A Service named framewarden would otherwise set FRAMEWARDEN_ variables.
      enableServiceLinks: false
      # The agent hands its frames back at once, and uses the rest only if Cuebot is slow to answer.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: registry.example.com/framewarden
          env:
            - name: CUEBOT_HOSTNAME
              value: cuebot-pods
          ports:
            - name: rqd
              containerPort: 8444
          # The agent offers the limits. Without them it would offer the whole node.
          resources:
            limits:
              cpu: 8
              memory: 32Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Commands, since the agent refuses a gRPC probe from the node as it does any stranger.
          startupProbe:
            exec:
              command: [framewarden, status]
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 60
          # Not ready while Cuebot is out of reach, or a fault holds the host.
          readinessProbe:
            exec:
              command: [framewarden, doctor]
            periodSeconds: 30
            timeoutSeconds: 30
          # A restart ends every frame, so it takes five minutes without an answer.
          livenessProbe:
            exec:
              command: [framewarden, status]
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 5
          volumeMounts:
            # It outlasts a restart of the container, after which the lost frames are reported.
            - name: state
              mountPath: /var/lib/framewarden
            - name: tmp
              mountPath: /tmp
            - name: home
              mountPath: /home/render
            - name: shots
              mountPath: /shots
      volumes:
        - name: state
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: home
          emptyDir: {}
        - name: shots
          persistentVolumeClaim:
            claimName: shots
---
# The agent takes launches only from the addresses behind its scheduler's name. Cuebot calls from its
# pod's address, which a headless Service gives and a cluster IP would hide.
apiVersion: v1
kind: Service
metadata:
  name: cuebot-pods
spec:
  clusterIP: None
  selector:
    app: cuebot
  ports:
    - name: reports
      port: 8443
