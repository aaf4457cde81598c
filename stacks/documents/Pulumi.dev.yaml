config:
  aws:region: us-east-1
  # This one is for your machine. Before you deploy: pulumi config set --secret webhook_secret
  documents:webhook_secret: only-for-trying-it-out
