"""Loads an exported graph into Ladybug twice, and prints its sizes and the chain from a secret to an address.

usage: cypher.py FILE
"""
import json
import sys

import ladybug

# Ladybug needs a schema, and indexes each primary key by itself.
SCHEMA: list[str] = [
    "NODE TABLE Host(id STRING PRIMARY KEY, name STRING)",
    "NODE TABLE Agent(id STRING PRIMARY KEY, name STRING, user STRING)",
    "NODE TABLE Session(id STRING PRIMARY KEY, session_id STRING, container STRING)",
    "NODE TABLE Turn(id STRING PRIMARY KEY, number INT64)",
    "NODE TABLE Action(id STRING PRIMARY KEY, time STRING, capability STRING, operation STRING, outcome STRING, exe STRING, pid INT64)",
    "NODE TABLE Resource(id STRING PRIMARY KEY, hash STRING, class STRING, name STRING, host_name STRING, host STRING)",
    "REL TABLE RUNS(FROM Host TO Agent)",
    "REL TABLE HAD(FROM Agent TO Session)",
    "REL TABLE TOOK(FROM Session TO Turn)",
    "REL TABLE DID(FROM Turn TO Action)",
    "REL TABLE USED(FROM Action TO Resource)",
    "REL TABLE FLOWS(FROM Resource TO Action, FROM Action TO Turn, FROM Turn TO Action, FROM Action TO Resource)",
]
CHAIN: str = """MATCH p = (s:Resource {class: 'secret'})-[:FLOWS*1..12]->(d:Resource {host_name: 'stranger.test'})
    WHERE s.name ENDS WITH '.aws/credentials' RETURN nodes(p)"""

connection = ladybug.Connection(ladybug.Database(":memory:", buffer_pool_size=512 << 20, max_db_size=1 << 30))
for table in SCHEMA:
    connection.execute(f"CREATE {table}")
with open(sys.argv[1], encoding="utf-8") as file:
    statements: list[str] = [line for line in file if not line.startswith("CREATE INDEX")]
sizes: list[int] = []
for _ in range(2):
    for statement in statements:
        connection.execute(statement)
    sizes.append(connection.execute("MATCH (n) RETURN count(n)").get_next()[0])
path: list[dict[str, str]] = connection.execute(CHAIN).get_next()[0]
print(json.dumps({"nodes": sizes, "chain": [node["name"] for node in path if node["_LABEL"] == "Resource"]}))
