refund:
  type: noul
  instructions: Is the customer asking for a refund?
team:
  type: choice
  instructions: Which team should handle this?
  criteria: [billing, technical, shipping]
urgency:
  type: score
  instructions: How urgent is this?
  criteria: [low, medium, high]
