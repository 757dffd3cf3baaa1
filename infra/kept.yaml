AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket and the ledger of a deleted meterpost stack, to import into a new one.

# docs/deploying.md has the steps. The names and keys must stay as template.yaml has them, or the
# deploy that follows would replace what was imported.

Parameters:
  BucketName: {Type: String}

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Ref BucketName
      VersioningConfiguration:
        Status: Enabled

  Ledger:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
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
