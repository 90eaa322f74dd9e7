#include "worker/grammar/schema/formats.h"

#include <string.h>

#include "worker/base/numbers.h"

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(?!0000)(\\d{4}-" DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"
#define SPAN_OF_TIME "T(\\d{1,4}H(\\d{1,4}M(\\d{1,4}S)?)?|\\d{1,4}M(\\d{1,4}S)?|\\d{1,4}S)"
#define SPAN_OF_DAYS "(\\d{1,4}D|\\d{1,4}M(\\d{1,4}D)?|\\d{1,4}Y(\\d{1,4}M(\\d{1,4}D)?)?)"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP "[0-9a-f]{1,4}"
#define GROUPS "(" GROUP "(:" GROUP "){0,2})?"
#define HEX "[0-9a-fA-F]"
#define UUID(VERSION, VARIANT)                                                                     \
  HEX "{8}-" HEX "{4}-" VERSION HEX "{3}-" VARIANT HEX "{3}-" HEX "{12}"

#define DOMAIN "([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\\.)+[a-zA-Z]{2,}"
#define EMAIL "[\\w+-]+(\\.[\\w+-]+)*@" DOMAIN
#define SHORT_EMAIL "[a-z0-9]{1,16}([._+-][a-z0-9]{1,12})?@[a-z0-9]{1,16}\\.[a-z]{2,6}"
#define HOSTNAME "(?=.{1,63}$)[a-z][a-z0-9]*([.-][a-z0-9]+)*"
#define PATH "([\\w.~!$&'()*+,;=:@/?-]|%" HEX HEX ")*"
#define AUTHORITY "//[a-zA-Z0-9]+([.-][a-zA-Z0-9]+)*(:[1-9]\\d{0,3})?"
#define TAIL "([/?]" PATH ")?(#" PATH ")?"
#define URI "[a-z][a-z0-9+.-]*:" AUTHORITY TAIL "|(urn|mailto):\\w" PATH
#define SHORT_URI "https?://[a-z][\\w.~/?=&+-]*"

static const struct format FORMATS[] = {
    {"date", DATE, NULL},
    {"time", TIME, NULL},
    {"date-time", DATE "T" TIME, NULL},
    {"duration", "P(" SPAN_OF_DAYS "(" SPAN_OF_TIME ")?|" SPAN_OF_TIME "|\\d{1,4}W)", NULL},
    {"email", EMAIL, SHORT_EMAIL},
    {"idn-email", EMAIL, SHORT_EMAIL},
    {"hostname", HOSTNAME, NULL},
    {"idn-hostname", HOSTNAME, NULL},
    {"ipv4", OCTET "(\\." OCTET "){3}", NULL},
    {"ipv6", GROUP "(:" GROUP "){7}|" GROUPS "::" GROUPS, NULL},
    {"uri", URI, SHORT_URI},
    {"iri", URI, SHORT_URI},
    {"uri-reference", URI "|/(\\w" PATH ")?", SHORT_URI},
    {"iri-reference", URI "|/(\\w" PATH ")?", SHORT_URI},
    {"uuid", UUID(HEX, HEX), NULL},
    {"uuid4", UUID("4", "[89abAB]"), NULL}, // Pydantic's.
    {"json-pointer", "(/([^~/]|~[01])*)*", NULL},
    {"regex", NULL, NULL},
    {"relative-json-pointer", NULL, NULL},
    {"uri-template", NULL, NULL},
};

const struct format *format_find(const char *name) {
  for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
    if (strcmp(name, FORMATS[i].name) == 0) return &FORMATS[i];
  return NULL;
}
