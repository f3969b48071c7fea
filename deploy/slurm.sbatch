#!/usr/bin/env bash
# One job on a Dask cluster that lasts as long as its allocation. From a folder that all nodes
# share, with pdfproj on the PATH:
#   sbatch deploy/slurm.sbatch SOURCE [options of pdfproj run]
# If the time runs out, the same command resumes.
#SBATCH --job-name=pdfproj
#SBATCH --ntasks=16
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=02:00:00
# shellcheck source=/dev/null
set -euo pipefail

cluster=$(mktemp --directory "$PWD/.pdfproj-cluster.XXXXXX")
# Neither step may fail the job: a process may have ended, and Dask removes its own file meanwhile.
trap 'jobs -p | xargs --no-run-if-empty kill || true; rm -rf "$cluster" || true' EXIT
pdfproj certificates "$cluster" >/dev/null
private=(--no-dashboard --dashboard-address 127.0.0.1:0)

(
    . "$cluster/scheduler.env"
    exec dask scheduler --protocol tls --host "$SLURMD_NODENAME" --port 0 \
        --scheduler-file "$cluster/scheduler.json" "${private[@]}"
) &
(
    . "$cluster/worker.env"
    # Dask's default gives freed memory straight back, which makes temporaries slow.
    export DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON__MALLOC_TRIM_THRESHOLD_=134217728
    export MALLOC_MMAP_THRESHOLD_=33554432
    exec srun dask worker --scheduler-file "$cluster/scheduler.json" --protocol tls \
        --nthreads 1 --memory-limit 0 "${private[@]}"
) &

. "$cluster/client.env"
address=$(timeout 300 python - "$cluster/scheduler.json" "$SLURM_NTASKS" <<'END'
import sys
from distributed import Client

with Client(scheduler_file=sys.argv[1]) as client:
    client.wait_for_workers(int(sys.argv[2]))
    print(client.scheduler.address)
END
)
pdfproj run "$@" --scheduler "$address"
