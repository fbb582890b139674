import json
import os
from pathlib import Path

import boto3
import httpx
import pytest
from support.projects import TOOLS
from support.publishing import installed, links, listening, wheel

from gpuwheel.publish.storage.folder import FolderStorage
from gpuwheel.publish.storage.s3 import S3Storage
from gpuwheel.toolchain.conda.install import install_packages


def keys(bucket):
    return [item["Key"] for item in boto3.client("s3").list_objects_v2(Bucket=bucket).get("Contents", ())]


def test_installers_take_the_variant_from_a_bucket(run, configure, bucket, s3_endpoint):
    configure(f'publish = [{{ to = "index", url = "s3://{bucket}/whl", acl = "public-read" }}]')
    wheel("wheelhouse", "1.0+cu130torch2.10")
    wheel("wheelhouse")
    run("publish")
    index = f"{s3_endpoint}/{bucket}/whl/cu130-torch2.10/"
    assert [installed(installer, index) for installer in ("pip", "uv")] == ["1.0+cu130torch2.10"] * 2
    assert 'href="demo-1.0%2Bcu130torch2.10' in httpx.get(f"{index}demo/").text  # only the real S3 minds a bare +
    assert {file["status"] for file in run("publish", "--json").json["files"]} == {"present"}


@pytest.mark.parametrize("kind", [FolderStorage, S3Storage])
@pytest.mark.parametrize("moment", ["gpuwheel-index.json", "cu130-torch2.11/demo/index.html", "index.html"])
def test_a_publisher_that_is_overtaken_before_a_write_loses_nothing(run, bucket, monkeypatch, kind, moment):
    index = "site" if kind is FolderStorage else f"s3://{bucket}"
    wheels = [wheel("in", f"1.{number}+cu130torch2.11") for number in range(3)]
    run("publish", "--index", index, wheels[0])
    swap, rivals = kind.swap, [wheels[2]]

    def overtaken(storage, name, *rest):
        if name == moment and rivals:
            run("publish", "--index", index, rivals.pop())
        swap(storage, name, *rest)

    monkeypatch.setattr(kind, "swap", overtaken)
    run("publish", "--index", index, wheels[1])
    storage = FolderStorage(Path("site")) if kind is FolderStorage else S3Storage(index, None)
    for name in storage.page_names("cu130-torch2.11/demo/"):
        assert sorted(links(storage.read(name).data.decode())) == [path.name for path in wheels]
    assert all(path.name.encode() in storage.read("index.html").data for path in wheels)


def test_bare_files_go_to_their_prefix_and_never_replace_another_tools(run, configure, bucket):
    configure(f'publish = [{{ to = "files", url = "s3://{bucket}/whl/{{accelerator}}", acl = "public-read" }}]')
    ours, theirs, s3 = wheel("wheelhouse", "1.0+cu128"), wheel("wheelhouse", "1.0+rocm6.1"), boto3.client("s3")
    s3.put_object(Bucket=bucket, Key=f"whl/rocm6.1/{theirs.name}", Body=theirs.read_bytes())
    assert [file["status"] for file in run("publish", "--json").json["files"]] == ["published", "present"]
    assert keys(bucket) == [f"whl/cu128/{ours.name}", f"whl/rocm6.1/{theirs.name}"]
    assert "READ" in [grant["Permission"] for grant in s3.get_object_acl(Bucket=bucket, Key=keys(bucket)[0])["Grants"]]
    assert "other bytes" in run("publish", wheel("again", "1.0+rocm6.1", text="x"), status=1).stderr


def test_without_credentials_only_a_dry_run_works(run, bucket, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    wheel("wheelhouse")
    assert "would be sent" in run("publish", f"--index=s3://{bucket}", "--dry-run").stdout
    assert "no AWS credentials" in run("publish", f"--index=s3://{bucket}", status=2).stderr


def test_a_missing_bucket_is_found_before_any_target_gets_a_file(run, configure, bucket):
    configure('publish = [{ to = "files", url = "out" }, { to = "files", url = "s3://absent" }]')
    assert "Create the bucket" in run("publish", wheel("in"), status=1).stderr
    assert not Path("out").exists()


@pytest.mark.network
def test_minio_takes_signed_conditional_writes(run, monkeypatch, tmp_path):
    store = TOOLS.store
    tool = store.provide("minio", "minio-server", lambda folder: install_packages(store, folder, ["minio-server"]))
    env = {"MINIO_ROOT_USER": "testing", "MINIO_ROOT_PASSWORD": "right-secret", "HOME": str(tmp_path)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "PATH": os.defpath}
    argv = [tool.folder / "bin" / "minio", "server", "--certs-dir", "certs", "--address"]
    with listening(lambda port: [*argv, f"127.0.0.1:{port}", "data"], env=env) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        s3 = boto3.client("s3", aws_access_key_id="testing", aws_secret_access_key="right-secret")
        s3.create_bucket(Bucket="wheels")
        public = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::wheels/*"}
        s3.put_bucket_policy(Bucket="wheels", Policy=json.dumps({"Version": "2012-10-17", "Statement": [public]}))

        def publish(secret, version, status):
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
            monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
            return run("publish", "--index=s3://wheels/whl", wheel("in", version), status=status)

        refused = publish("wrong-secret", "1.0+cu130", 1).stderr
        assert "Check the AWS credentials" in refused
        assert "wrong-secret" not in refused
        for version in ("1.0+cu130", "1.1+cu130", "1.2+cu128"):
            publish("right-secret", version, 0)
        assert [installed(installer, f"{url}/wheels/whl/cu130/") for installer in ("pip", "uv")] == ["1.1+cu130"] * 2
