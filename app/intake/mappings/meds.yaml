# The Medical Event Data Standard, version 0.4. It records no zone: times are read in WARDCAST_TIMEZONE.
tables:
  - into: patients
    skip_without: birth_date
    fields: {patient_id: subject_id, birth_date: {column: code, pattern: ^MEDS_BIRTH, text: "{time}"}}

  - into: patients
    skip_without: death_time
    fields: {patient_id: subject_id, death_time: {column: code, pattern: ^MEDS_DEATH, text: "{time}"}}

  # The standard has no code for sex; these are the spellings of its own conversions.
  - into: patients
    unless: {time: "*"}
    skip_without: sex
    fields:
      patient_id: subject_id
      sex: {column: code, pattern: '(?i)^(?:gender|sex)//?(f|m|female|male)$'}

  - into: labs
    where: {time: "*"}
    skip_without: value
    fields:
      patient_id: subject_id
      code: [{column: code, pattern: '^LOINC//?([^/]+)$'}, code]
      time: time
      value: ["numeric_value?", "text_value?"]
      unit: unit?

  - into: intervals
    where: {time: "*"}
    unless: {"numeric_value?": "*", "text_value?": "*", code: [MEDS_BIRTH*, MEDS_DEATH*]}
    fields:
      patient_id: subject_id
      kind: [{column: code, pattern: '^([^/]+)/'}, {text: event}]
      code: code
      start: time
      end: ["end?", time]
