"""`farcheck provision`."""

from common.transports import open_transport
from farcheck.monitors import load_monitors
from farcheck.options.fleet import ProvisionOptions
from farcheck.output import print_json, say
from scheduler.fleet.routing import Routes


async def provision(options: ProvisionOptions) -> None:
    routes = Routes.parse(options.checker_transport, deployed=True)
    regions = load_monitors(options.file, need_regions=True).regions
    # Every region is made ready on every transport named, so that any of them can be moved, and moved back.
    for name in routes.names:
        transport = open_transport(name, options.queue_settings())
        try:
            lines = await transport.provision(regions, dry_run=options.dry_run)
        finally:
            await transport.close()
        for line in lines:
            if options.as_json:
                print_json([{"transport": name, "resource": line}])
            else:
                say(f"{name}: {line}")
