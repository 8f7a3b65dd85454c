import subprocess
import sys

from hmr_common import schema
from hmr_common.protocol import messages
from hmr_common.stubs import hmr_pb2
from tests.support.data import ROOT


def test_the_stubs_are_current():
    assert subprocess.run([sys.executable, ROOT / "protos" / "generate.py", "--check"]).returncode == 0


def test_messages_and_values_have_the_same_fields():
    values = vars(schema) | vars(messages)
    on_the_wire = {name: m for name, m in hmr_pb2.DESCRIPTOR.message_types_by_name.items() if name in values}
    assert len(on_the_wire) > 15
    for name, message in on_the_wire.items():
        assert set(message.fields_by_name) == set(values[name].model_fields), name
