/* How a rule's pattern is read. */
#ifndef WB_WRITE_RULES_H
#define WB_WRITE_RULES_H

#include "weightbox.h"

bool wb_rule_matches(const wb_rule *rule, wb_str name);

#endif
