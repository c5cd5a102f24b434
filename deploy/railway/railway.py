"""A scheduler, and a checker in each of Railway's regions. See docs/deploying.md."""

from railway_sdk import define_railway, project, service, volume

REGIONS = ["europe-west4-drams3a", "us-east4-eqdc4a", "us-west2", "asia-southeast1-eqsg3a"]
SCHEDULER_REGION = REGIONS[0]

# Shared variables of the Railway environment. Add the variables of your monitor files to the second list.
FOR_ALL = ["CRON_SECRET", "SCHEDULER_URL", "GCP_PROJECT_ID", "GCP_CREDENTIALS_JSON"]
FOR_SCHEDULER = ["DASHBOARD_TOKEN"]

# Railway mounts a volume as root, so the scheduler starts as root, hands the volume over and steps down.
START_SCHEDULER = (
    "sh -c 'chown 10001:10001 /data && exec setpriv --reuid=10001 --regid=10001 --clear-groups "
    "farcheck scheduler /etc/farcheck'"
)


def farcheck_service(ctx, name, start, region, env, **more):
    return service(
        name,
        start=start,
        build={"builder": "DOCKERFILE"},
        replicas={region: 1},
        healthcheck="/ready",
        deploy={"restartPolicyType": "ALWAYS", "sleepApplication": False},
        env={
            # Railway's default is SIGKILL straight after SIGTERM.
            "RAILWAY_DEPLOYMENT_DRAINING_SECONDS": "30",
            "PORT": "8080",
            **{variable: ctx.shared[variable] for variable in FOR_ALL},
            **env,
        },
        **more,
    )


@define_railway
def main(ctx):
    data = volume("scheduler-data", region=SCHEDULER_REGION, sizeMB=5000)
    settings = {
        "RAILWAY_RUN_UID": "0",
        "CHECKER_TRANSPORT": "pubsub",
        "REGIONS": ",".join(f"railway_{region}" for region in REGIONS),
        "PUBLIC_URL": ctx.shared.SCHEDULER_URL,
        **{variable: ctx.shared[variable] for variable in FOR_SCHEDULER},
    }
    scheduler = farcheck_service(
        ctx, "scheduler", START_SCHEDULER, SCHEDULER_REGION, settings, volumeMounts={"/data": data}
    )
    # A service a region: Railway sends a request to the nearest replica, so a push could not choose one.
    checkers = [
        farcheck_service(ctx, f"checker-{region}", "farcheck checker", region, {"PUBSUB_ENABLED": "true"})
        for region in REGIONS
    ]
    return project("farcheck", resources=[data, scheduler, *checkers])
