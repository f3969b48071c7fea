# A cluster for the Dask Kubernetes operator 2026.3.0. docs/deployment.md makes its two secrets.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: pdfproj
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &unprivileged
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: scheduler
          image: &image pdfproj:0.1.0 # as you have pushed it
          args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard]
          env:
            - &encrypted { name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True" }
            - &authority { name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /certificates/ca.pem }
            - { name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /certificates/scheduler.pem }
            - { name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /certificates/scheduler.key }
            - { name: DASK_DISTRIBUTED__SCHEDULER__PRELOAD, value: &preload '["pdfproj_dist.cluster.tls"]' }
            # The operator needs the HTTP port to answer. It has no login, so it serves only this.
            - { name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: '["distributed.http.health"]' }
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: 500m, memory: 2Gi } # more for jobs of over 100,000 clips
          volumeMounts: &certificates
            - { name: certificates, mountPath: /certificates, readOnly: true }
      volumes:
        - name: certificates
          secret:
            secretName: pdfproj-certificates
            defaultMode: 288 # 0440
            items:
              - { key: ca.pem, path: ca.pem }
              - { key: scheduler.pem, path: scheduler.pem }
              - { key: scheduler.key, path: scheduler.key }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: pdfproj
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *unprivileged
      containers:
        - name: worker
          image: *image
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=1
            - --memory-limit=0
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            # The operator would give a tcp:// address.
            - { name: DASK_SCHEDULER_ADDRESS, value: "tls://pdfproj-scheduler:8786" }
            - *encrypted
            - *authority
            - { name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /certificates/worker.pem }
            - { name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /certificates/worker.key }
            - { name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /certificates/worker.pem }
            - { name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /certificates/worker.key }
            - { name: DASK_DISTRIBUTED__WORKER__PRELOAD, value: *preload }
          # Without the scheduler's routes, the operator scales down by deleting pods. Retiring
          # first, over TLS, keeps that from counting as a failure of the worker's tasks.
          lifecycle:
            preStop:
              exec:
                command:
                  - python
                  - -c
                  - |
                    import os, distributed
                    with distributed.Client(timeout=10) as client:
                        client.retire_workers(names=[os.environ["DASK_WORKER_NAME"]])
          envFrom:
            - secretRef: { name: pdfproj-environment } # MLFLOW_TRACKING_URI, and AWS_*
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          volumeMounts: *certificates
      volumes:
        - name: certificates
          secret:
            secretName: pdfproj-certificates
            defaultMode: 288
            items:
              - { key: ca.pem, path: ca.pem }
              - { key: worker.pem, path: worker.pem }
              - { key: worker.key, path: worker.key }
