// The chat APIs, by the gateway's names for them. A conversation is sent to its own API's route, in that API's form.
//
// Each module exports these:
//   title, route(model, stream)    its name, and its path
//   envelope(model, stream)        the fields that name the model and ask for a stream
//   list, listed?(value)           the field that holds the conversation, and the list that a short form stands for
//   schemaPath, systemPath?        where the answer's schema and the system message go. Chat's is its first message
//   labelPath?                     the object that holds the name and the description of the answer's schema
//   system?(text)                  the system message, where that is not plain text
//   settings                       the fields that have a control, by the control's `data-field`
//   entries(message)               the list's entries for a message that was written on this page
//   results(calls)                 the entries for the calls' results
//   read(event, choiceAt, turn)    adds a stream's event, or a whole reply, to the choices and the turn

import * as chat from "./chat.js";
import * as gemini from "./gemini.js";
import * as messages from "./messages.js";
import * as responses from "./responses.js";

export const APIS = { chat, responses, messages, gemini };
