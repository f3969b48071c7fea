# A scheduler, workers, an MLflow server on PostgreSQL, and an S3 store. Run ./setup.sh first.
# The workers share no disk: audio and results go through s3://pdfproj.
name: pdfproj

x-pdfproj: &pdfproj
  image: pdfproj:0.1.0
  pull_policy: never
  user: ${PDFPROJ_USER:?run ./setup.sh first} # the owner of the keys
  init: true
  restart: unless-stopped

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_KEY:?run ./setup.sh first}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run ./setup.sh first}

x-s3: &s3
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_EC2_METADATA_DISABLED: "true"

x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /certificates/ca.pem

services:
  scheduler:
    <<: *pdfproj
    build: { context: .., dockerfile: deploy/Dockerfile }
    # Dask's HTTP pages have no login, so they stay inside the container.
    command: >-
      dask scheduler --protocol tls --host 0.0.0.0 --port 8786
      --no-dashboard --dashboard-address 127.0.0.1:0
    environment:
      <<: *tls
      DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /certificates/scheduler.pem
      DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /certificates/scheduler.key
      DASK_DISTRIBUTED__SCHEDULER__PRELOAD: &preload '["pdfproj_dist.cluster.tls"]'
    volumes:
      - ./certificates/ca.pem:/certificates/ca.pem:ro
      - ./certificates/scheduler.pem:/certificates/scheduler.pem:ro
      - ./certificates/scheduler.key:/certificates/scheduler.key:ro
    ports: ["127.0.0.1:8786:8786"]

  worker:
    <<: *pdfproj
    command: >-
      dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0
    environment:
      <<: [*tls, *s3]
      DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /certificates/worker.pem
      DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /certificates/worker.key
      # The worker that drives a submitted job is also a client of the scheduler.
      DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /certificates/worker.pem
      DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /certificates/worker.key
      DASK_DISTRIBUTED__WORKER__PRELOAD: *preload
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PDFPROJ_MLFLOW_LINK: http://localhost:5000
    volumes:
      - ./certificates/ca.pem:/certificates/ca.pem:ro
      - ./certificates/worker.pem:/certificates/worker.pem:ro
      - ./certificates/worker.key:/certificates/worker.key:ro
    deploy: { replicas: 2 }
    depends_on: [scheduler]

  mlflow:
    <<: *pdfproj
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --backend-store-uri postgresql+psycopg2://mlflow@postgres:5432/mlflow
      --artifacts-destination s3://mlflow
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      <<: *s3
      PGPASSWORD: ${POSTGRES_PASSWORD:?run ./setup.sh first}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }
      buckets: { condition: service_completed_successfully }

  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./setup.sh first}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    # Only the S3 gateway asks for credentials, so the rest stays inside the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -master.telemetry=false
      -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0 -s3.iam=false
    environment: *s3-keys
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]

  buckets:
    <<: *pdfproj
    restart: "no"
    command:
      - python
      - -c
      - |
        import s3fs
        store = s3fs.S3FileSystem(config_kwargs={"retries": {"max_attempts": 10}})
        for bucket in ("pdfproj", "mlflow"):
            store.makedirs(bucket, exist_ok=True)
    environment: *s3
    depends_on: [s3]

volumes:
  postgres:
  s3:
