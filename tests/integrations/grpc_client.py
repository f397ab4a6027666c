"""Calls gRPC's health check at ADDRESS with a timeout of SECONDS, and prints how it failed."""

import sys

import grpc

address, seconds = sys.argv[1:]
with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
    try:
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=float(seconds))
    except grpc.RpcError as error:
        print(error.code().name, error.details())
