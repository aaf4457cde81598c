"""A program with triggers. As a script, it deploys itself with the fanfold that is on the path."""

import os
import sys
from pathlib import Path

import pulumi
import pulumi_aws as aws
from pulumi import automation

import pulumi_fanfold as ff


def program():
    out, news = aws.sqs.Queue("out"), aws.sns.Topic("news")
    triggers = [ff.Topic(news, name="headlines"), ff.Http("none")]
    handler = f"{Path(__file__).parents[2]}/app/work.same"
    ff.BufferedWorker("ordered", handler, fifo=True, to=out, triggers=triggers)
    pulumi.export("out", out.url)
    pulumi.export("news", news.arn)


if __name__ == "__main__":
    release, parallel = sys.argv[1:]
    assert Path(ff.__file__).is_relative_to(release)
    stack = automation.Stack.select("dev", automation.LocalWorkspace(work_dir=os.getcwd()))
    stack.up(program=program, parallel=int(parallel))
