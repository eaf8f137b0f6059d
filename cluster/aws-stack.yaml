# What cluster/gpu.yaml needs on AWS: a bucket, and a role and a launch template for each kind of node.
#   aws cloudformation deploy --stack-name vsx --template-file cluster/aws-stack.yaml --capabilities CAPABILITY_IAM
# The stack's name must be gpu.yaml's cluster_name. Nothing here needs changing.
AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket, roles and launch templates of a vsx_ray cluster

Parameters:
  Image:
    Description: The SSM parameter that names an Ubuntu image of Amazon's, with Python 3.14 and an NVIDIA driver for CUDA 13
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-26.04/latest/ami-id

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    # Results outlive the stack.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          # A spot machine that is taken back leaves its upload unfinished, and the parts are billed.
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref HeadRole, !Ref WorkerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: !Sub ${Bucket.Arn}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]

  Autoscale:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref HeadRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: FindBucket
            Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Ref AWS::StackId
          - Sid: ListNodes # AWS cannot limit this action to some instances
            Effect: Allow
            Action: ec2:DescribeInstances
            Resource: "*"
          - Sid: LaunchOnlyInThisCluster
            Effect: Allow
            Action: ec2:RunInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition: {StringEquals: {aws:RequestTag/ray-cluster-name: !Ref AWS::StackName}}
          - Sid: LaunchOnlyAmazonsImages
            Effect: Allow
            Action: ec2:RunInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
            Condition: {StringEquals: {ec2:Owner: amazon}}
          - Sid: LaunchOnlyInTheClustersSecurityGroup # which `ray up` makes and tags
            Effect: Allow
            Action: ec2:RunInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/*
            Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: !Ref AWS::StackName}}
          - Sid: RestOfALaunch
            Effect: Allow
            Action: ec2:RunInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${WorkerTemplate}
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          - Sid: GiveWorkersTheirRole
            Effect: Allow
            Action: iam:PassRole
            Resource: !GetAtt WorkerRole.Arn
            Condition: {StringEquals: {iam:PassedToService: ec2.amazonaws.com}}
          - Sid: FirstSpotLaunchOfAnAccount
            Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
            Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}
          - Sid: TagAtLaunch
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*/*
            Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
          - Sid: ManageOnlyThisCluster
            Effect: Allow
            Action: [ec2:CreateTags, ec2:TerminateInstances]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: !Ref AWS::StackName}}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [!Ref HeadRole]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [!Ref WorkerRole]}

  HeadTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Sub ${AWS::StackName}-head
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: {Arn: !GetAtt HeadProfile.Arn}
        MetadataOptions: {HttpTokens: required}

  WorkerTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Sub ${AWS::StackName}-worker
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: {Arn: !GetAtt WorkerProfile.Arn}
        MetadataOptions: {HttpTokens: required}

Outputs:
  Output:
    Description: Every sweep's output, which `vsx ui` opens
    Value: !Sub s3://${Bucket}/vsx-runs
