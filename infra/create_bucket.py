"""Creates the bucket named on the command line, unless it is there, and checks that it can be written to."""

import sys

import boto3
from botocore.config import Config

bucket = sys.argv[1]
s3 = boto3.client("s3", config=Config(retries={"mode": "standard", "max_attempts": 8}))
if bucket not in {found["Name"] for found in s3.list_buckets()["Buckets"]}:
    s3.create_bucket(Bucket=bucket)
# SeaweedFS answers requests a moment before it has a volume to write to.
s3.put_object(Bucket=bucket, Key=".writable", Body=b"yes")
s3.delete_object(Bucket=bucket, Key=".writable")
