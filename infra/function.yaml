AWSTemplateFormatVersion: "2010-09-09"
Description: One of meterpost's functions, with its role, queues, schedule and alarms.

# template.yaml describes these and gives them all.
Parameters:
  Vendor: {Type: String}
  SecretArns: {Type: String}
  Functions: {Type: String}
  Stack: {Type: String}
  Bucket: {Type: String}
  LayerArn: {Type: String}
  SharedPolicyArn: {Type: String}
  Architecture: {Type: String}
  MemorySize: {Type: Number}
  Timeout: {Type: Number}
  StagingConcurrency: {Type: Number}
  BatchingSeconds: {Type: Number}
  KmsKeyArn: {Type: String}
  SubnetIds: {Type: String}
  SecurityGroupIds: {Type: String}
  PermissionsBoundaryArn: {Type: String}
  SourceBucket: {Type: String}
  SourceAccount: {Type: String}
  SourceRelayArn: {Type: String}
  LogRetentionDays: {Type: Number}
  AlarmTopicArn: {Type: String}
  PendingAlarmSeconds: {Type: Number}

Conditions:
  Batches: !Not [!Equals [!Ref BatchingSeconds, "0"]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasRelay: !Not [!Equals [!Ref SourceRelayArn, ""]]
  HasSecrets: !Not [!Equals [!Ref SecretArns, ""]]
  HasSource: !Not [!Equals [!Ref SourceBucket, ""]]
  HasSourceAccount: !Not [!Equals [!Ref SourceAccount, ""]]
  HasVpc: !Not [!Equals [!Ref SubnetIds, ""]]

Resources:
  Function:
    Type: AWS::Lambda::Function
    Metadata:
      BuildMethod: rust-cargolambda
      # SAM replaces the folder in `Code` with what it builds from it.
      cfn-lint: {config: {ignore_checks: [E1019]}}
    Properties:
      FunctionName: !Sub ${Stack}-${Vendor}
      Code: !Sub ../functions/${Vendor}
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      Timeout: !Ref Timeout
      EphemeralStorage: {Size: 10240}
      # Files that miss their turn go back in the queue, more often than Lambda would allow.
      RecursiveLoop: Allow
      Role: !GetAtt Role.Arn
      Layers: [!Ref LayerArn]
      LoggingConfig:
        LogGroup: !Ref LogGroup
      Environment:
        Variables:
          METERPOST_STACK: !Ref Stack
          METERPOST_BUCKET: !Ref Bucket
          METERPOST_QUEUE: !Ref Queue
          METERPOST_DEAD_LETTER_QUEUE: !Ref DeadLetterQueue
      VpcConfig: !If
        - HasVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue

  # The function loads each new configuration. If it refuses that, or a new bucket, the deploy rolls back.
  ConfigurationCheck:
    Type: Custom::ConfigurationCheck
    Properties:
      ServiceToken: !GetAtt Function.Arn
      ServiceTimeout: 180
      Layer: !Ref LayerArn
      Functions: !Ref Functions
      Bucket: !Ref Bucket

  LogGroup:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      LogGroupName: !Sub /aws/lambda/${Stack}-${Vendor}
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Ref SharedPolicyArn
        - !If
          - HasVpc
          - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaENIManagementAccess
          - !Ref AWS::NoValue
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:GetObjectVersion]
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/inbox/${Vendor}/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/work/${Vendor}/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/work/handover/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/keys/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/accrued/*
              - Effect: Allow
                Action: s3:PutObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/configurations/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/logs/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/receipts/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/enriched/*
              # With a condition on the prefix, S3 would report a missing object as a forbidden one.
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:ChangeMessageVisibility, sqs:SendMessage]
                Resource: !GetAtt Queue.Arn
              - Effect: Allow
                Action: sqs:GetQueueAttributes
                Resource: [!GetAtt Queue.Arn, !GetAtt DeadLetterQueue.Arn]
              # Secrets Manager ends each ARN with six random characters.
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${Stack}/${Vendor}-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${Stack}/${Vendor}/*
              - !If
                - HasSecrets
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Split [",", !Ref SecretArns]
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt LogGroup.Arn
              # Lambda asks for this beside its managed policy, and it takes no resource.
              - !If
                - HasVpc
                - Effect: Allow
                  Action: ec2:DescribeSubnets
                  Resource: "*"
                - !Ref AWS::NoValue

  # Both queues may hold usage, so they stay. They have no fixed names, which would then be taken.
  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      # The function sets a failed message's wait itself, so this is the wait after a crash. It
      # covers the longest BatchingSeconds and the longest Timeout, with a minute to spare.
      VisibilityTimeout: 1020
      MessageRetentionPeriod: 1209600
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 10
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      SqsManagedSseEnabled: !If [HasKey, false, true]

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      MessageRetentionPeriod: 1209600
      KmsMasterKeyId: !If [HasKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      SqsManagedSseEnabled: !If [HasKey, false, true]

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !Sub "arn:${AWS::Partition}:s3:::${Bucket}"}
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}
          - !If
            - HasSource
            - Effect: Allow
              Principal: {Service: s3.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition:
                ArnEquals: {"aws:SourceArn": !Sub "arn:${AWS::Partition}:s3:::${SourceBucket}"}
                StringEquals:
                  aws:SourceAccount: !If [HasSourceAccount, !Ref SourceAccount, !Ref AWS::AccountId]
            - !Ref AWS::NoValue
          - !If
            - HasRelay
            - Effect: Allow
              Principal: {Service: [sns.amazonaws.com, events.amazonaws.com]}
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition:
                ArnEquals: {"aws:SourceArn": !Ref SourceRelayArn}
            - !Ref AWS::NoValue

  QueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    DependsOn: ConfigurationCheck
    Properties:
      FunctionName: !Ref Function
      EventSourceArn: !GetAtt Queue.Arn
      BatchSize: !If [Batches, 1000, 10]
      MaximumBatchingWindowInSeconds: !Ref BatchingSeconds
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig:
        MaximumConcurrency: !Ref StagingConcurrency

  Schedule:
    Type: AWS::Events::Rule
    DependsOn: ConfigurationCheck
    Properties:
      ScheduleExpression: rate(1 minute)
      Targets:
        - Id: function
          Arn: !GetAtt Function.Arn
          Input: '{"tick":{}}'
          RetryPolicy: {MaximumEventAgeInSeconds: 60, MaximumRetryAttempts: 1}

  SchedulePermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Function
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Schedule.Arn

  # The next tick does whatever a lost wake would have done.
  WakeSettings:
    Type: AWS::Lambda::EventInvokeConfig
    Properties:
      FunctionName: !Ref Function
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      MaximumEventAgeInSeconds: 60

  # docs/alarms.md says what to do about each.
  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-dead-letters
      AlarmDescription: Messages could not be used, and wait in the dead-letter queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  QueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-queue-age
      AlarmDescription: Messages and files are not being read.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref PendingAlarmSeconds
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  RefusedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-refused
      AlarmDescription: A file was refused, and nothing of it was sent.
      Namespace: meterpost
      MetricName: RefusedRuns
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  UnbilledAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-unbilled
      AlarmDescription: A run finished with rejected or failed records.
      Namespace: meterpost
      MetricName: UnbilledRecords
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-stopped
      AlarmDescription: A stream sends nothing until `meterpost resume`.
      Namespace: meterpost
      MetricName: StoppedStreams
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HeldAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-held
      AlarmDescription: A run waits for `meterpost resume` or `meterpost cancel`.
      Namespace: meterpost
      MetricName: HeldRuns
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NoUsageAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-no-usage
      AlarmDescription: A stream has had no new usage for longer than its `max_silence`.
      Namespace: meterpost
      MetricName: SilentStreams
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  PausedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-paused
      AlarmDescription: A connection has been paused for five minutes.
      Namespace: meterpost
      MetricName: PausedConnections
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  InDoubtAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-in-doubt
      AlarmDescription: Records may or may not be billed, and wait for `meterpost resolve`.
      Namespace: meterpost
      MetricName: RecordsInDoubt
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  PendingAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-pending-age
      AlarmDescription: A run has been unfinished for too long.
      Namespace: meterpost
      MetricName: OldestPendingAge
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref PendingAlarmSeconds
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  OverdueAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-overdue
      AlarmDescription: An aggregate is due, and no flush has sent it.
      Namespace: meterpost
      MetricName: OverdueStreams
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-errors
      AlarmDescription: Invocations keep failing.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Function}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SilentAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Stack}-${Vendor}-silent
      AlarmDescription: The function has not reported for ten minutes, so other alarms cannot be trusted.
      Namespace: meterpost
      MetricName: PendingRecords
      Dimensions: [{Name: Stack, Value: !Ref Stack}, {Name: Vendor, Value: !Ref Vendor}]
      Statistic: SampleCount
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

Outputs:
  QueueUrl:
    Value: !Ref Queue
  QueueArn:
    Value: !GetAtt Queue.Arn
  DeadLetterQueueUrl:
    Value: !Ref DeadLetterQueue
  RoleArn:
    Value: !GetAtt Role.Arn
