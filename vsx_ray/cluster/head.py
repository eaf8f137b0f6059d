"""`make cluster`: a head on this machine that takes `ray job submit`, on loopback and with token authentication.

Arguments go to `ray start`. Ctrl-C stops this head and nothing else.
"""

import sys

from vsx_ray.cluster import quiet


def main() -> None:
    quiet.prepare_loopback(private=False)
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray.scripts.scripts import start

    # The same ~/.ray/auth_token as `ray get-auth-token --generate` makes, which `ray job submit` reads.
    ensure_token_if_auth_enabled()
    with quiet.without_cloud_lookup():
        start(["--head", "--block", "--disable-usage-stats", "--dashboard-host=127.0.0.1", *sys.argv[1:]])


if __name__ == "__main__":
    main()
