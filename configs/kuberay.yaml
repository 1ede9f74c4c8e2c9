# One sweep on a Ray cluster that grows with the work and is deleted afterwards. See docs/deploying.md.
# It needs KubeRay 1.6 or later, your build of the Dockerfile in place of the image below, and a claim
# named freshsweep-project that holds the project. Only the head mounts it, so ReadWriteOnce will do.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: freshsweep
spec:
  # It runs on the head. While no GPU node is up, `gpus: auto` would mean 0.
  # Kubernetes ends a whole pod that passes its memory limit; host_memory ends the trial before that.
  entrypoint: >-
    freshsweep run /project/configs/digits.yaml gpus=1 host_memory=12GiB
    dir=/project/sweeps/digits storage=journal:/project/sweeps/digits.journal
  backoffLimit: 3 # After a lost head, a new cluster runs the same command, which resumes.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay draws the token, keeps it in a Secret and gives it to each pod.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # No trial runs beside the driver.
        object-store-memory: "200000000"
      template:
        spec:
          restartPolicy: Never
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000 # A new disk belongs to root.
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: &image registry.example.com/freshsweep:0.2.0
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: project, mountPath: /project}
          volumes:
            - name: project
              persistentVolumeClaim: {claimName: freshsweep-project}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams:
          object-store-memory: "200000000"
        template:
          spec:
            restartPolicy: Never
            automountServiceAccountToken: false
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                securityContext: *unprivileged
                resources: # A pod needs at least the sweep's `gpus`; `nodes` gives a trial several.
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: scratch, mountPath: /tmp} # The project and the trials' folders go here.
            volumes:
              - {name: scratch, emptyDir: {}}
