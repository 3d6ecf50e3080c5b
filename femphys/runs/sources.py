from femphys.runs.dependencies.sources import Script, Sources, digest_of  # noqa: F401
