"""moto on loopback, behind a gate that holds each request to the policies of the role that makes it.

moto itself checks neither resources nor iam:PassRole. The gate asks what AWS's Service Authorization Reference
says that each request needs.
"""

import io
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import boto3
from moto.cloudformation import cloudformation_backends
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.ec2 import ec2_backends
from moto.iam import iam_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

REGION = "us-east-1"
REFUSAL = (
    "<Response><Errors><Error><Code>UnauthorizedOperation</Code><Message>You are not authorized to perform: "
    "{0.action} on resource: {0.resource}</Message></Error></Errors></Response>"
)


@dataclass
class Need:
    action: str
    resource: str = "*"
    context: dict = field(default_factory=dict)


def as_list(value):
    return value if isinstance(value, list) else [value]


def grants(statement):
    """One statement for each of its actions and resources."""
    assert statement["Effect"] == "Allow" and statement.get("Condition", {}).keys() <= {"StringEquals"}
    condition = statement.get("Condition", {}).get("StringEquals", {})
    return [
        Need(action, resource, condition)
        for action in as_list(statement["Action"])
        for resource in as_list(statement["Resource"])
    ]


def covers(grant, need):
    return (
        grant.action == need.action
        and fnmatchcase(need.resource, grant.resource)
        and grant.context.items() <= need.context.items()
    )


def ec2_resource(kind, name="*"):
    return f"arn:aws:ec2:{REGION}:{ACCOUNT}:{kind}/{name}"


def numbered(form, name):
    return [value for key, value in form.items() if re.fullmatch(rf"{name}\.\d+", key)]


def on_tagged(action, kind, name):
    tags = ec2_backends[ACCOUNT][REGION].tags[name]
    return Need(action, ec2_resource(kind, name), {f"aws:ResourceTag/{key}": tags[key] for key in tags})


def launch_needs(form):
    ec2, run = ec2_backends[ACCOUNT][REGION], "ec2:RunInstances"
    known = r"Action|Version|ClientToken|M..Count|ImageId|InstanceType|KeyName|SubnetId|SecurityGroupId\.\d+"
    known += (
        r"|(LaunchTemplate|IamInstanceProfile|MetadataOptions|InstanceMarketOptions|TagSpecification\.1)\..*"
    )
    known += r"|BlockDeviceMapping\.1\.(DeviceName|Ebs\.Volume.*)"
    assert all(re.fullmatch(known, key) for key in form), form
    tags = {
        f"aws:RequestTag/{value}": form[key.removesuffix("Key") + "Value"]
        for key, value in form.items()
        if key.endswith(".Key")
    }
    template = ec2.get_launch_template_by_name(form["LaunchTemplate.LaunchTemplateName"])
    profile = iam_backends[ACCOUNT]["aws"].get_instance_profile_by_arn(form["IamInstanceProfile.Arn"])
    image = ec2.amis[form["ImageId"]]
    yield Need("iam:PassRole", profile.roles[0].arn, {"iam:PassedToService": "ec2.amazonaws.com"})
    yield Need(run, ec2_resource("instance"), tags)
    yield Need("ec2:CreateTags", ec2_resource("instance"), tags | {"ec2:CreateAction": "RunInstances"})
    yield Need(run, f"arn:aws:ec2:{REGION}::image/{image.id}", {"ec2:Owner": image.owner_alias})
    yield Need(run, ec2_resource("launch-template", template.id))
    yield Need(run, ec2_resource("key-pair", form["KeyName"]))
    yield Need(run, ec2_resource("subnet", form["SubnetId"]))
    yield Need(run, ec2_resource("network-interface"))
    yield Need(run, ec2_resource("volume"))
    yield from (on_tagged(run, "security-group", group) for group in numbered(form, "SecurityGroupId"))
    if form.get("InstanceMarketOptions.MarketType") == "spot":
        spot = "spot.amazonaws.com"
        role = f"arn:aws:iam::{ACCOUNT}:role/aws-service-role/{spot}/AWSServiceRoleForEC2Spot"
        yield Need(run, ec2_resource("spot-instances-request"))
        yield Need("iam:CreateServiceLinkedRole", role, {"iam:AWSServiceName": spot})


def s3_needs(request):
    bucket, _, key = request.path.lstrip("/").partition("/")
    if not key:
        actions = {"GET": "ListBucket", "HEAD": "ListBucket", "PUT": "CreateBucket", "DELETE": "DeleteBucket"}
        if "delete" not in request.args:
            return [Need(f"s3:{actions[request.method]}", f"arn:aws:s3:::{bucket}")]
        keys = re.findall(r"<Key>(.*?)</Key>", request.get_data(as_text=True))
        return [Need("s3:DeleteObject", f"arn:aws:s3:::{bucket}/{key}") for key in keys]
    assert request.args.keys() <= {"uploads", "uploadId", "partNumber", "x-id"}, request.url
    removal = "AbortMultipartUpload" if "uploadId" in request.args else "DeleteObject"
    actions = {
        "GET": "GetObject",
        "HEAD": "GetObject",
        "PUT": "PutObject",
        "POST": "PutObject",
        "DELETE": removal,
    }
    return [Need(f"s3:{actions[request.method]}", f"arn:aws:s3:::{bucket}/{key}")]


def needs(request):
    service = re.search(r"/(\w+)/aws4_request", request.headers["Authorization"])[1]
    if service == "s3":
        return s3_needs(request)
    form = request.form.to_dict()
    action = f"{service}:{form['Action']}"
    if action == "ec2:RunInstances":
        return list(launch_needs(form))
    if action in ("ec2:CreateTags", "ec2:TerminateInstances"):
        return [on_tagged(action, "instance", name) for name in numbered(form, "(?:Resource|Instance)Id")]
    if service == "cloudformation":
        return [Need(action, cloudformation_backends[ACCOUNT][REGION].get_stack(form["StackName"]).stack_id)]
    return [Need(action)]


class Account:
    """Requests come from its owner, who may do anything, except under `acting_with`."""

    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._grants = None
        self.asked, self.refused = [], []
        self.server = make_server("127.0.0.1", 0, self._gate, threaded=True)
        self.address = f"127.0.0.1:{self.server.port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def _gate(self, environ, start_response):
        if self._grants is None:
            return self._moto(environ, start_response)
        request = Request(environ)
        body = request.get_data()
        environ["wsgi.input"] = io.BytesIO(body)
        for need in needs(request):
            self.asked.append(need)
            if not any(covers(grant, need) for grant in self._grants):
                self.refused.append(need)
                return Response(REFUSAL.format(need), 403)(environ, start_response)
        return self._moto(environ, start_response)

    def grants_of(self, instance_id):
        """What the role of this instance allows."""
        iam, instance = boto3.resource("iam"), boto3.resource("ec2").Instance(instance_id)
        (role,) = iam.InstanceProfile(instance.iam_instance_profile["Arn"].rpartition("/")[2]).roles
        assert not list(role.policies.all())
        documents = [policy.default_version.document for policy in role.attached_policies.all()]
        return [grant for one in documents for statement in one["Statement"] for grant in grants(statement)]

    @contextmanager
    def acting_with(self, grants):
        self._grants, self.asked, self.refused = grants, [], []
        try:
            yield
        finally:
            self._grants = None
