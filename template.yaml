AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: meterpost posts metered usage to billing systems, once.

# This file holds what the functions share. Each function, with its role, queues and alarms, is one
# copy of infra/function.yaml. docs/deploying.md explains the parameters.

Parameters:
  DeployZuora:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  DeployGotransverse:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  DeploySap:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  ZuoraSecretArns:
    Type: String
    Default: ""
    Description: Secrets that this function may read besides STACK/zuora and STACK/zuora/*, comma-separated
  GotransverseSecretArns:
    Type: String
    Default: ""
    Description: Secrets that this function may read besides STACK/gotransverse and STACK/gotransverse/*, comma-separated
  SapSecretArns:
    Type: String
    Default: ""
    Description: Secrets that this function may read besides STACK/sap and STACK/sap/*, comma-separated
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: Give sam build the same value
  MemorySize:
    Type: Number
    Default: 1024
    MinValue: 256
    MaxValue: 10240
    Description: MB for each function; CPU grows with it, to a whole core at 1769
  Timeout:
    Type: Number
    Default: 900
    MinValue: 5
    MaxValue: 900
    Description: Seconds for one invocation, in which the largest file must be read
  StagingConcurrency:
    Type: Number
    Default: 2
    MinValue: 2
    MaxValue: 1000
    Description: Invocations that read from one queue at once; a new account may allow only 10 in all
  BatchingSeconds:
    Type: Number
    Default: 20
    MinValue: 0
    MaxValue: 60
    Description: How long to gather up to 1000 messages; 0 takes up to 10 at once
  BucketName:
    Type: String
    Default: ""
    Description: The bucket to create, in place of STACK-ACCOUNT-REGION; it cannot change later
  RequireTls:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: The bucket refuses plain HTTP
  KmsKeyArn:
    Type: String
    Default: ""
    Description: Your key for the bucket, table, queues and log groups, in place of AWS's own
  OtherKmsKeyArns:
    Type: String
    Default: ""
    Description: Keys that protect your secrets, source bucket, log folders or response queues, comma-separated
  SubnetIds:
    Type: String
    Default: ""
    Description: Private subnets behind a NAT gateway, comma-separated
  SecurityGroupIds:
    Type: String
    Default: ""
    Description: Required with SubnetIds, comma-separated
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    Description: A policy that bounds the functions' roles
  SourceBucket:
    Type: String
    Default: ""
    Description: An existing bucket that streams name in `files`
  SourcePrefix:
    Type: String
    Default: ""
    Description: The only folder of it that may be read, such as usage/
  SourceAccount:
    Type: String
    Default: ""
    AllowedPattern: "([0-9]{12})?"
    Description: That bucket's owner, if it is another account
  SourceRelayArn:
    Type: String
    Default: ""
    Description: An SNS topic or EventBridge rule that may send to the queues
  TableArns:
    Type: String
    Default: ""
    Description: Files that mappings name in `table`, such as arn:aws:s3:::crm/tables/*, comma-separated
  LogFolderArns:
    Type: String
    Default: ""
    Description: Folders that streams name in `logs`, such as arn:aws:s3:::audit/meterpost/*, comma-separated
  LogRoleArns:
    Type: String
    Default: ""
    Description: Roles that streams name in `logs`, comma-separated
  ResponseQueueArns:
    Type: String
    Default: ""
    Description: Queues that streams name in `responses`, comma-separated
  LogRetentionDays:
    Type: Number
    Default: 90
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
    Description: For the functions' own logs in CloudWatch; the bucket's logs never expire
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic that hears of every alarm
  PendingAlarmSeconds:
    Type: Number
    Default: 7200
    MinValue: 60
    Description: The age at which an unfinished run raises an alarm
  Athena:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: A table over the logs, with saved queries

Rules:
  SubnetsNeedGroups:
    RuleCondition: !Not [!Equals [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds

Conditions:
  HasZuora: !Equals [!Ref DeployZuora, "true"]
  HasGotransverse: !Equals [!Ref DeployGotransverse, "true"]
  HasSap: !Equals [!Ref DeploySap, "true"]
  HasAthena: !Equals [!Ref Athena, "true"]
  RequiresTls: !Equals [!Ref RequireTls, "true"]
  HasBucketName: !Not [!Equals [!Ref BucketName, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasOtherKeys: !Not [!Equals [!Ref OtherKmsKeyArns, ""]]
  HasSource: !Not [!Equals [!Ref SourceBucket, ""]]
  HasTables: !Not [!Equals [!Ref TableArns, ""]]
  HasLogFolders: !Not [!Equals [!Ref LogFolderArns, ""]]
  HasLogRoles: !Not [!Equals [!Ref LogRoleArns, ""]]
  HasResponseQueues: !Not [!Equals [!Ref ResponseQueueArns, ""]]

Resources:
  # The build checks the configuration, and fails if it has a mistake.
  Configuration:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
    Properties:
      LayerName: !Sub ${AWS::StackName}-configuration
      ContentUri: infra/layer
      RetentionPolicy: Delete

  # Its name is spelled out wherever a reference would make a cycle: the bucket needs the queues,
  # and they need its name.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !If [HasBucketName, !Ref BucketName, !Sub "${AWS::StackName}-${AWS::AccountId}-${AWS::Region}"]
      VersioningConfiguration:
        Status: Enabled
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - BucketKeyEnabled: true
              ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      LifecycleConfiguration:
        Rules:
          # S3 may refuse two expiry rules whose prefixes overlap, so this one expires nothing.
          - Id: leftovers
            Status: Enabled
            Prefix: ""
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}
          - Id: deleted-work
            Status: Enabled
            Prefix: work/
            ExpiredObjectDeleteMarker: true
            NoncurrentVersionExpiration: {NoncurrentDays: 7}
          # As long as the table can be restored, since its documents name these files.
          - Id: merged-keys
            Status: Enabled
            Prefix: keys/
            ExpiredObjectDeleteMarker: true
            NoncurrentVersionExpiration: {NoncurrentDays: 35}
          - Id: interim-receipts
            Status: Enabled
            Prefix: receipts/
            NoncurrentVersionExpiration: {NoncurrentDays: 35}
          - Id: query-results
            Status: Enabled
            Prefix: athena/
            ExpirationInDays: 30
            NoncurrentVersionExpiration: {NoncurrentDays: 1}
      NotificationConfiguration:
        QueueConfigurations:
          - !If
            - HasZuora
            - Event: s3:ObjectCreated:*
              Queue: !GetAtt ZuoraStack.Outputs.QueueArn
              Filter: {S3Key: {Rules: [{Name: prefix, Value: inbox/zuora/}]}}
            - !Ref AWS::NoValue
          - !If
            - HasGotransverse
            - Event: s3:ObjectCreated:*
              Queue: !GetAtt GotransverseStack.Outputs.QueueArn
              Filter: {S3Key: {Rules: [{Name: prefix, Value: inbox/gotransverse/}]}}
            - !Ref AWS::NoValue
          - !If
            - HasSap
            - Event: s3:ObjectCreated:*
              Queue: !GetAtt SapStack.Outputs.QueueArn
              Filter: {S3Key: {Rules: [{Name: prefix, Value: inbox/sap/}]}}
            - !Ref AWS::NoValue

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # No function would hear of a file anywhere else, so it would go unbilled in silence.
          - Sid: RefuseMisplacedFiles
            Effect: Deny
            Principal: "*"
            Action: s3:PutObject
            NotResource:
              - !Sub ${Bucket.Arn}/inbox/
              - !If [HasZuora, !Sub "${Bucket.Arn}/inbox/zuora/*", !Ref AWS::NoValue]
              - !If [HasGotransverse, !Sub "${Bucket.Arn}/inbox/gotransverse/*", !Ref AWS::NoValue]
              - !If [HasSap, !Sub "${Bucket.Arn}/inbox/sap/*", !Ref AWS::NoValue]
              - !Sub ${Bucket.Arn}/work/*
              - !Sub ${Bucket.Arn}/keys/*
              - !Sub ${Bucket.Arn}/accrued/*
              - !Sub ${Bucket.Arn}/configurations/*
              - !Sub ${Bucket.Arn}/logs/*
              - !Sub ${Bucket.Arn}/receipts/*
              - !Sub ${Bucket.Arn}/enriched/*
              - !Sub ${Bucket.Arn}/replays/*
              - !Sub ${Bucket.Arn}/athena/*
          - !If
            - RequiresTls
            - Sid: RefusePlainHttp
              Effect: Deny
              Principal: "*"
              Action: s3:*
              Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
              Condition:
                Bool: {"aws:SecureTransport": "false", "aws:PrincipalIsAWSService": "false"}
            - !Ref AWS::NoValue

  Ledger:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub ${AWS::StackName}-ledger
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: id, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: id, KeyType: RANGE}
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
      SSESpecification: !If
        - HasKey
        - {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}
        - !Ref AWS::NoValue
      # The command finds the bucket by this.
      Tags:
        - Key: meterpost:bucket
          Value: !If [HasBucketName, !Ref BucketName, !Sub "${AWS::StackName}-${AWS::AccountId}-${AWS::Region}"]

  # What every function may do outside the stack's own bucket.
  SharedPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
            Resource: !GetAtt Ledger.Arn
          # A function wakes itself, and those that it hands records to.
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource:
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-zuora
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-gotransverse
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-sap
          - !If
            - HasKey
            - Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
            - !Ref AWS::NoValue
          - !If
            - HasOtherKeys
            - Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Split [",", !Ref OtherKmsKeyArns]
            - !Ref AWS::NoValue
          # Without ListBucket, S3 reports a deleted file as a forbidden one.
          - !If
            - HasSource
            - Effect: Allow
              Action: [s3:GetObject, s3:GetObjectVersion, s3:ListBucket]
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}
                - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}/${SourcePrefix}*
            - !Ref AWS::NoValue
          - !If
            - HasTables
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Split [",", !Ref TableArns]
            - !Ref AWS::NoValue
          - !If
            - HasLogFolders
            - Effect: Allow
              Action: s3:PutObject
              Resource: !Split [",", !Ref LogFolderArns]
            - !Ref AWS::NoValue
          - !If
            - HasLogRoles
            - Effect: Allow
              Action: sts:AssumeRole
              Resource: !Split [",", !Ref LogRoleArns]
            - !Ref AWS::NoValue
          - !If
            - HasResponseQueues
            - Effect: Allow
              Action: sqs:SendMessage
              Resource: !Split [",", !Ref ResponseQueueArns]
            - !Ref AWS::NoValue

  # For the people who run the command. The stack attaches it to nobody.
  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - dynamodb:DescribeTable
              - dynamodb:ListTagsOfResource
              - dynamodb:GetItem
              - dynamodb:Query
              - dynamodb:PutItem
              - dynamodb:DeleteItem
            Resource: !GetAtt Ledger.Arn
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetObject, s3:PutObject]
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
          - Effect: Allow
            Action: s3:DeleteObject
            Resource: [!Sub "${Bucket.Arn}/work/*", !Sub "${Bucket.Arn}/keys/*", !Sub "${Bucket.Arn}/accrued/*"]
          - Effect: Allow
            Action: [lambda:GetFunctionConfiguration, lambda:InvokeFunction]
            Resource:
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-zuora
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-gotransverse
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-sap
          - !If
            - HasKey
            - Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
            - !Ref AWS::NoValue
          - !If
            - HasTables
            - Effect: Allow
              Action: s3:GetObject
              Resource: !Split [",", !Ref TableArns]
            - !Ref AWS::NoValue

  ZuoraStack:
    Type: AWS::CloudFormation::Stack
    Condition: HasZuora
    Properties:
      TemplateURL: infra/function.yaml
      Parameters:
        Vendor: zuora
        SecretArns: !Ref ZuoraSecretArns
        Functions: !Join [",", [zuora, !If [HasGotransverse, gotransverse, ""], !If [HasSap, sap, ""]]]
        Stack: !Ref AWS::StackName
        Bucket: !If [HasBucketName, !Ref BucketName, !Sub "${AWS::StackName}-${AWS::AccountId}-${AWS::Region}"]
        LayerArn: !Ref Configuration
        SharedPolicyArn: !Ref SharedPolicy
        Architecture: !Ref Architecture
        MemorySize: !Ref MemorySize
        Timeout: !Ref Timeout
        StagingConcurrency: !Ref StagingConcurrency
        BatchingSeconds: !Ref BatchingSeconds
        KmsKeyArn: !Ref KmsKeyArn
        SubnetIds: !Ref SubnetIds
        SecurityGroupIds: !Ref SecurityGroupIds
        PermissionsBoundaryArn: !Ref PermissionsBoundaryArn
        SourceBucket: !Ref SourceBucket
        SourceAccount: !Ref SourceAccount
        SourceRelayArn: !Ref SourceRelayArn
        LogRetentionDays: !Ref LogRetentionDays
        AlarmTopicArn: !Ref AlarmTopicArn
        PendingAlarmSeconds: !Ref PendingAlarmSeconds

  GotransverseStack:
    Type: AWS::CloudFormation::Stack
    Condition: HasGotransverse
    Properties:
      TemplateURL: infra/function.yaml
      Parameters:
        Vendor: gotransverse
        SecretArns: !Ref GotransverseSecretArns
        Functions: !Join [",", [!If [HasZuora, zuora, ""], gotransverse, !If [HasSap, sap, ""]]]
        Stack: !Ref AWS::StackName
        Bucket: !If [HasBucketName, !Ref BucketName, !Sub "${AWS::StackName}-${AWS::AccountId}-${AWS::Region}"]
        LayerArn: !Ref Configuration
        SharedPolicyArn: !Ref SharedPolicy
        Architecture: !Ref Architecture
        MemorySize: !Ref MemorySize
        Timeout: !Ref Timeout
        StagingConcurrency: !Ref StagingConcurrency
        BatchingSeconds: !Ref BatchingSeconds
        KmsKeyArn: !Ref KmsKeyArn
        SubnetIds: !Ref SubnetIds
        SecurityGroupIds: !Ref SecurityGroupIds
        PermissionsBoundaryArn: !Ref PermissionsBoundaryArn
        SourceBucket: !Ref SourceBucket
        SourceAccount: !Ref SourceAccount
        SourceRelayArn: !Ref SourceRelayArn
        LogRetentionDays: !Ref LogRetentionDays
        AlarmTopicArn: !Ref AlarmTopicArn
        PendingAlarmSeconds: !Ref PendingAlarmSeconds

  SapStack:
    Type: AWS::CloudFormation::Stack
    Condition: HasSap
    Properties:
      TemplateURL: infra/function.yaml
      Parameters:
        Vendor: sap
        SecretArns: !Ref SapSecretArns
        Functions: !Join [",", [!If [HasZuora, zuora, ""], !If [HasGotransverse, gotransverse, ""], sap]]
        Stack: !Ref AWS::StackName
        Bucket: !If [HasBucketName, !Ref BucketName, !Sub "${AWS::StackName}-${AWS::AccountId}-${AWS::Region}"]
        LayerArn: !Ref Configuration
        SharedPolicyArn: !Ref SharedPolicy
        Architecture: !Ref Architecture
        MemorySize: !Ref MemorySize
        Timeout: !Ref Timeout
        StagingConcurrency: !Ref StagingConcurrency
        BatchingSeconds: !Ref BatchingSeconds
        KmsKeyArn: !Ref KmsKeyArn
        SubnetIds: !Ref SubnetIds
        SecurityGroupIds: !Ref SecurityGroupIds
        PermissionsBoundaryArn: !Ref PermissionsBoundaryArn
        SourceBucket: !Ref SourceBucket
        SourceAccount: !Ref SourceAccount
        SourceRelayArn: !Ref SourceRelayArn
        LogRetentionDays: !Ref LogRetentionDays
        AlarmTopicArn: !Ref AlarmTopicArn
        PendingAlarmSeconds: !Ref PendingAlarmSeconds

  DashboardStack:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: infra/dashboard.yaml
      Parameters:
        Stack: !Ref AWS::StackName

  AthenaStack:
    Type: AWS::CloudFormation::Stack
    Condition: HasAthena
    Properties:
      TemplateURL: infra/athena.yaml
      Parameters:
        Stack: !Ref AWS::StackName
        Bucket: !Ref Bucket

Outputs:
  Bucket:
    Description: Drop files in its inbox/VENDOR/STREAM/
    Value: !Ref Bucket
  OperatorPolicyArn:
    Description: Attach it to whoever runs the meterpost command
    Value: !Ref OperatorPolicy
  ZuoraQueueUrl:
    Condition: HasZuora
    Value: !GetAtt ZuoraStack.Outputs.QueueUrl
  ZuoraQueueArn:
    Condition: HasZuora
    Value: !GetAtt ZuoraStack.Outputs.QueueArn
  ZuoraDeadLetterQueueUrl:
    Condition: HasZuora
    Value: !GetAtt ZuoraStack.Outputs.DeadLetterQueueUrl
  ZuoraRoleArn:
    Condition: HasZuora
    Value: !GetAtt ZuoraStack.Outputs.RoleArn
  GotransverseQueueUrl:
    Condition: HasGotransverse
    Value: !GetAtt GotransverseStack.Outputs.QueueUrl
  GotransverseQueueArn:
    Condition: HasGotransverse
    Value: !GetAtt GotransverseStack.Outputs.QueueArn
  GotransverseDeadLetterQueueUrl:
    Condition: HasGotransverse
    Value: !GetAtt GotransverseStack.Outputs.DeadLetterQueueUrl
  GotransverseRoleArn:
    Condition: HasGotransverse
    Value: !GetAtt GotransverseStack.Outputs.RoleArn
  SapQueueUrl:
    Condition: HasSap
    Value: !GetAtt SapStack.Outputs.QueueUrl
  SapQueueArn:
    Condition: HasSap
    Value: !GetAtt SapStack.Outputs.QueueArn
  SapDeadLetterQueueUrl:
    Condition: HasSap
    Value: !GetAtt SapStack.Outputs.DeadLetterQueueUrl
  SapRoleArn:
    Condition: HasSap
    Value: !GetAtt SapStack.Outputs.RoleArn
