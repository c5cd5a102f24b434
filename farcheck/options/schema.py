"""The command for editors."""

from farcheck.parameters import Options, command


@command("schema", "schema:print_schema")
class SchemaOptions(Options):
    """Print the JSON Schema of a monitor file, for editors."""
