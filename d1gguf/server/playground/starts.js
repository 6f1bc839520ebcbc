// The two ways to start: with an example, or with nothing.

import { blankDraft } from "./drafts.js";

const option = (label, description = "") => ({ label, description });

export const emptyWork = () => ({ state: "", editor: { drafts: [blankDraft()] } });

export function exampleWork() {
  const drafts = [
    { id: "refund", kind: "noul", wording: "Is the customer asking for a refund?" },
    {
      id: "team",
      kind: "choice",
      wording: "Which team should handle this?",
      options: [
        option("billing", "Charges, refunds, invoices"),
        option("technical", "App or site faults"),
        option("fraud", "Suspected unauthorised use"),
      ],
    },
    {
      id: "urgency",
      kind: "score",
      wording: "How urgent is this?",
      options: [option("Can wait"), option("Today"), option("Blocking the customer now")],
    },
  ];
  return {
    state: "I was charged twice this month, please refund one of them.",
    editor: { drafts: drafts.map(draft => ({ ...blankDraft(), ...draft })) },
  };
}
