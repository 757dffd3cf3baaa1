AWSTemplateFormatVersion: "2010-09-09"
Description: meterpost's dashboard.

Parameters:
  Stack: {Type: String}

Resources:
  # Searches find whichever functions are deployed.
  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${Stack}-${AWS::Region}
      DashboardBody: !Sub |
        {
          "start": "-P1D",
          "widgets": [
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Records in finished runs", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "delivered", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"DeliveredRecords\"', 'Sum', 300)"}],
              [{"id": "e1", "label": "duplicate", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"DuplicateRecords\"', 'Sum', 300)"}],
              [{"id": "e2", "label": "rejected or failed", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"UnbilledRecords\"', 'Sum', 300)"}],
              [{"id": "e3", "label": "accrued", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"AccruedRecords\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Pending records", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "pending", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"PendingRecords\"', 'Maximum', 300)"}],
              [{"id": "e1", "label": "accrued, not flushed", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"UnflushedRecords\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Age of the oldest unfinished run, in seconds", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "age", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"OldestPendingAge\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Needs a person", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "stopped streams", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"StoppedStreams\"', 'Maximum', 300)"}],
              [{"id": "held", "label": "held runs", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"HeldRuns\"', 'Maximum', 300)"}],
              [{"id": "silent", "label": "silent streams", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"SilentStreams\"', 'Maximum', 300)"}],
              [{"id": "e1", "label": "paused connections", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"PausedConnections\"', 'Maximum', 300)"}],
              [{"id": "e2", "label": "records in doubt", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"RecordsInDoubt\"', 'Maximum', 300)"}],
              [{"id": "e3", "label": "refused files", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"RefusedRuns\"', 'Sum', 300)"}],
              [{"id": "e4", "label": "streams with overdue aggregates", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"OverdueStreams\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Requests to vendors", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "all", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"VendorLatency\"', 'SampleCount', 300)"}],
              [{"id": "e1", "label": "failed", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"FailedRequests\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Vendor latency, in milliseconds", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "median", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"VendorLatency\"', 'p50', 300)"}],
              [{"id": "e1", "label": "p99", "expression": "SEARCH('{meterpost,Stack,Vendor} Stack=\"${Stack}\" MetricName=\"VendorLatency\"', 'p99', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Messages in queues", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "waiting", "expression": "SEARCH('{AWS/SQS,QueueName} ${Stack} MetricName=\"ApproximateNumberOfMessagesVisible\"', 'Maximum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Invocations", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "all", "expression": "SEARCH('{AWS/Lambda,FunctionName} ${Stack} MetricName=\"Invocations\"', 'Sum', 300)"}]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Failed invocations", "region": "${AWS::Region}", "metrics": [
              [{"id": "e0", "label": "errors", "expression": "SEARCH('{AWS/Lambda,FunctionName} ${Stack} MetricName=\"Errors\"', 'Sum', 300)"}],
              [{"id": "e1", "label": "throttles", "expression": "SEARCH('{AWS/Lambda,FunctionName} ${Stack} MetricName=\"Throttles\"', 'Sum', 300)"}]]}}
          ]
        }
