refund:
  type: noul
  instructions: Is the customer asking for a refund?
team:
  type: choice
  instructions: Which team should handle this?
  criteria: [billing, technical, shipping, fraud, sales]
hurry:
  type: noul
  instructions: Should we drop everything?
