# Llama 70B on two pods of eight GPUs. It needs the LeaderWorkerSet controller, an image built from
# the Dockerfile, a ReadWriteMany claim named lockstep-models, and:
#   kubectl create secret generic lockstep --from-literal=HF_TOKEN=... \
#     --from-literal=LOCKSTEP_CLUSTER_TOKEN=... --from-literal=LOCKSTEP_API_KEY=...
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: lockstep
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate: # The leader's too.
      spec:
        terminationGracePeriodSeconds: 40 # Above --drain-timeout.
        initContainers:
          - name: download
            image: lockstep
            args: [download, --model, meta-llama/Llama-3.1-70B-Instruct]
            env: [{name: HF_HOME, value: /models}]
            envFrom: [{secretRef: {name: lockstep}}]
            volumeMounts: [{name: models, mountPath: /models}]
        containers:
          - name: lockstep
            image: lockstep
            args:
              - serve
              - --model=meta-llama/Llama-3.1-70B-Instruct
              - --tp=16
              - --listen=0.0.0.0:50051
              - --metrics-listen=0.0.0.0:9090
              - --ready-file=/tmp/ready
              - --join-timeout=1800 # The other pod may still be pulling the image.
            env: [{name: HF_HOME, value: /models}]
            envFrom: [{secretRef: {name: lockstep}}]
            ports:
              - {name: grpc, containerPort: 50051}
              - {name: metrics, containerPort: 9090}
            resources:
              # Without an RDMA device and IPC_LOCK, NCCL reaches the other pod over TCP. The device's
              # name is the one that your cluster's plugin gives it.
              limits: {nvidia.com/gpu: 8, rdma/ib: 1}
            securityContext:
              capabilities: {add: [IPC_LOCK]}
            livenessProbe:
              httpGet: {path: /health, port: metrics}
            readinessProbe:
              httpGet: {path: /ready, port: metrics}
              periodSeconds: 2
            volumeMounts:
              - {name: models, mountPath: /models}
              - {name: shared-memory, mountPath: /dev/shm}
        volumes:
          - name: models
            persistentVolumeClaim: {claimName: lockstep-models}
          - name: shared-memory # NCCL needs more than a container's 64 MiB.
            emptyDir: {medium: Memory, sizeLimit: 16Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: lockstep-leader
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: lockstep
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
