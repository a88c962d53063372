from tests.kubelet.generate import ROOT, generate


def test_the_committed_modules_are_what_the_proto_files_generate(tmp_path):
    generate(tmp_path)

    fresh = {path.name: path.read_text() for path in tmp_path.rglob("*_pb2*")}
    committed = {path.name: path.read_text() for path in ROOT.glob("extender/kubelet/*_pb2*")}
    assert len(fresh) == 8
    assert committed == fresh, "regenerate them with: python -m tests.kubelet.generate"
