"""Messages in: HL7 v2 and FHIR, from sockets, requests and files to the store."""
