import logging
import pickle
import sys
import traceback
from pathlib import Path

import pytest
from buckets import until
from oracles import noise

from napari_chucky import S3Path, Settings, WriteError, Writer, info
from napari_chucky._suppression import suppress_debug_logs


@pytest.mark.parametrize("fault", [(403, "SignatureDoesNotMatch"), (400, "Odd")], ids=str)
def test_they_reach_no_error_log_or_store(s3, monkeypatch, caplog, fault):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(logging.getLogger("botocore"), "level", logging.NOTSET)
    writer = Writer(s3.url, settings=Settings(codec="none", levels=1))
    writer.append(noise((2048, 2048)))
    with suppress_debug_logs("botocore"):  # The test's own client would log the keys.
        until(lambda: s3.uploads("0/c/0/0/0"))
    s3.fault = lambda method, path: fault
    with pytest.raises(WriteError) as writing:
        writer.close()
    with pytest.raises(OSError, match="cannot be used") as reading:
        info(s3.url)
    assert "Unfinished uploads may be left" in caplog.text
    seen = [caplog.text, repr(writer.path), str(pickle.dumps(writer.path))]
    seen += traceback.format_exception(writing.value) + traceback.format_exception(reading.value)
    with suppress_debug_logs("botocore"):
        seen += [str(file.read_bytes()) for file in s3.download().rglob("*") if file.is_file()]
    assert [text for text in seen if "dummy" in text] == []
    assert logging.getLogger("botocore").level == logging.NOTSET


def test_a_profile_gives_the_keys_and_the_endpoint(s3, monkeypatch, tmp_path):
    from s3_server import KEY, SECRET

    (tmp_path / "config").write_text(
        f"[profile scope]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
        f"endpoint_url = {s3.endpoint}\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "scope")
    path = S3Path(s3.url)
    assert path.bucket.brisk.config["endpoint"] == s3.endpoint  # before any request is made
    Writer(path).close()
    assert s3.objects()


def test_what_is_missing_is_named(s3, monkeypatch):
    with pytest.raises(OSError, match="the bucket does not exist"):
        Writer("s3://no-such-bucket/run.ome.zarr")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        info(s3.url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(OSError, match="no AWS credentials were found"):
        Writer(s3.url)
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ImportError, match=r"napari-chucky\[s3\]"):
        Writer(s3.url)


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        ("s3://id:hunter2@lab/run", None),
        ("s3://id:hun/ter2@lab/run", None),
        ("s3://lab/run?X-Amz-Signature=hunter2", None),
        ("s3://lab/run", "http://id:hunter2@127.0.0.1"),
        ("s3://lab/run", "hunter2"),
        ("s3://lab/../hunter2", None),
        ("s3://hunter2", None),
    ],
)
def test_a_wrong_url_is_refused_and_not_repeated(url, endpoint):
    with pytest.raises(ValueError, match="S3") as refusal:
        S3Path(url, endpoint)
    assert "hun" not in str(refusal.value)


def test_a_url_that_went_through_pathlib_is_no_folder(s3):
    Writer(Path(s3.url + "/")).close()
    assert info(f" S3{s3.url[2:]}/ ").complete
